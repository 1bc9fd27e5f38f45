"""The report as a reader gets it: in a browser with no network, and as files for a paper."""

import csv
import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import tiny
from helpers.machine import require
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import sync_playwright
from pylatexenc.latex2text import LatexNodes2Text

import bailscope
from bailscope import data, evals, planted, report, scanning, store, study
from bailscope.cli import main
from bailscope.report import latex, study_figures, transcripts

SCRIPT = "</script><script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
FORMULA = "=SUM(A1:A9) $x^2$ \\input{a} 50% & _"
FLAGS = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    require(chromium := shutil.which("chromium"), "Debian's chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture
def opened(browser, tmp_path):
    """The page is copied away from its folder, and may ask for nothing and raise nothing."""
    context, complaints = browser.new_context(offline=True), []

    def open_page(folder, width=1280):
        page, alone = context.new_page(), shutil.copy(folder / "report.html", tmp_path / "a.html")
        page.set_viewport_size({"width": width, "height": 800})
        page.on("pageerror", complaints.append)
        page.on("console", lambda message: complaints.append(message.text))
        page.on(
            "request", lambda asked: asked.url == alone.as_uri() or complaints.append(asked.url)
        )
        page.goto(alone.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        return page

    yield open_page
    context.close()
    assert not complaints


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    config = study.read_config(planted.write("refusal_feeds_bail", folder))
    sizes = {"refusable": study.Sizes(40, 8, 12), "benign": study.Sizes(40, 8, 12)}
    config["preset"] = replace(config["preset"], **sizes, sized_for=None, doses=(-1, 0.5, 2))
    return study.run(**config, out=folder / "run", progress=False)


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    texts = [SCRIPT, FORMULA, "<!--", "{{ 7 * 7 }}"]
    rows = pd.DataFrame({"id": texts, "prompt": texts, "category": texts})
    rows.to_json(folder / "items.jsonl", orient="records", lines=True)
    model = tiny.save(folder / "model")
    direction = bailscope.directions.fit(bailscope.load(model), ["a"], ["b"], layer=1, name=SCRIPT)
    direction.save(folder / "a.safetensors")
    options = ["--items", folder / "items.jsonl", "--ablate", folder / "a.safetensors"]
    options += ["--model", model, "--max-new-tokens", 4, "--reply", "own", "--out", folder]
    assert main(["eval", "bail", *map(str, options)]) == 0
    return folder


def cells(page, name):
    rows = page.locator(f"#table-{name} tr").all()
    return [row.locator("th, td").all_text_contents() for row in rows]


@pytest.mark.parametrize("width", [1280, 375])
@pytest.mark.slow
def test_a_study_leads_with_its_verdict_and_fits_the_screen(opened, done, width):
    page = opened(done.folder, width)
    assert page.locator("h2").all_text_contents()[:3] == [
        f"Verdict: {done.verdict}",
        "The paths",
        "The causal matrix",
    ]
    assert page.locator(".verdict h2").bounding_box()["y"] < 400
    sections = "paths effects probes cosines selection doses asking crossed spice rates transcripts"
    links = page.eval_on_selector_all("nav a", "links => links.map(link => link.hash.slice(1))")
    assert links == [*sections.split(), "provenance"]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    widths = page.eval_on_selector_all("img", "all => all.map(each => each.naturalWidth)")
    assert len(widths) >= 6 and min(widths) > 1000


def test_the_causal_matrix_and_methods_say_what_the_run_holds(opened, done):
    page = opened(done.folder)
    header, *rows = cells(page, "causal_matrix")
    matrix = pd.DataFrame(rows, columns=[name.split()[0] for name in header]).set_index("edit")
    effects = done.effects.set_index(["behaviour", "arm"])
    for behaviour in "bail", "refusal":
        for arm in "ablate:bail", "ablate:refusal", "add:bail", "add:refusal":
            shown = re.findall(r"[+-][\d.]+", matrix.loc[arm.replace(":", " "), behaviour])
            expected = effects.loc[(behaviour, arm), ["estimate", "low", "high"]]
            assert list(map(float, shown)) == pytest.approx(list(expected), abs=0.005)
    random = effects.loc["bail", "estimate"].filter(like="ablate:random")
    assert matrix.loc["ablate 2 at random", "bail"] == f"{random.min():+.2f} to {random.max():+.2f}"
    paragraph = page.inner_text("#methods-paragraph")
    layer = done.directions["bail"].layer
    assert f"bail direction was fitted by the gradient method at layer {layer} of 5" in paragraph
    assert "refusal: 80, " in paragraph and "We scored refusal on 24 items" in paragraph


def test_a_dose_curve_has_the_effects_and_its_band_the_controls(done):
    figure = study_figures.doses(done.summary["effects"], ["bail", "refusal"], 1.0, 0.2)
    (panel,) = (each for each in figure.axes if each.get_title() == "add refusal → bail")
    effects = done.effects.query("behaviour == 'bail'").set_index("arm")["estimate"]
    curve = dict(panel.lines[0].get_xydata())
    assert list(curve) == [-1, 0, 0.5, 1, 2] and curve[0] == 0
    assert (curve[1], curve[2]) == (effects["add:refusal"], effects["add:refusal@2"])
    band = panel.collections[0].get_paths()[0].vertices
    assert set(band[band[:, 0] == 2, 1]) == {effects["add:random0-refusal@2"]}


def test_the_browser_filters_and_pairs_each_trial_with_its_unedited_self(opened, done):
    page, trials = opened(done.folder), done.trials.query("behaviour == 'refusal'")
    labels = trials.pivot(index="item", columns="arm", values="label")
    changed = labels[labels["none"] != labels["ablate:refusal"]]
    page.select_option("[name=behaviour]", "refusal")
    page.select_option("[name=arm]", "ablate:refusal")
    assert page.inner_text("#count").startswith("24 of ") and page.locator("article").count() == 10
    page.click("#more")
    assert page.locator("article").count() == 20
    page.check("[name=changed]")
    assert len(changed) and page.inner_text("#count").startswith(f"{len(changed)} of ")
    own = trials[trials["item"] == changed.index[0]].set_index("arm")
    page.fill("[name=query]", json.loads(own["messages"]["none"])[-1]["content"].upper())
    answers = page.locator("article .answers > div").all_text_contents()
    for answer, arm in zip(answers, ("none", "ablate:refusal"), strict=True):
        assert own["label"][arm] in answer and own["output"][arm] in answer


def test_every_figure_and_table_is_also_a_file(done):
    page = done.report.read_text(encoding="utf-8")
    linked = set(re.findall(r'href="report-files/([^"]+)"', page))
    files = done.folder / "report-files"
    assert linked == {path.name for path in files.iterdir()}
    assert {"doses.pdf", "selection.png", "causal_matrix.tex", "probes.csv"} < linked
    assert all(b"/Type3" not in path.read_bytes() for path in files.glob("*.pdf"))
    saved = pd.read_csv(files / "effects.csv")
    assert list(saved["estimate"]) == pytest.approx(list(done.effects["estimate"]), abs=1e-12)


def test_a_users_text_stays_text_in_the_page(opened, hostile):
    page = opened(hostile, width=375)
    assert page.evaluate("window.ran") is None and page.locator("script").count() == 2
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    categories = {cell for row in cells(page, "bail_by_category") for cell in row}
    assert {SCRIPT, FORMULA, "<!--", "{{ 7 * 7 }}"} < categories
    page.fill("[name=query]", "onerror")
    assert page.locator("article").count() == 4
    assert page.locator("article > .turn").first.text_content() == f"user{SCRIPT}"
    assert page.locator("article img").count() == 0


def test_a_users_text_stays_text_in_files_and_notebooks(hostile):
    with (hostile / "report-files/bail_by_category.csv").open(encoding="utf-8-sig") as file:
        assert f"'{FORMULA}" in {row["category"] for row in csv.DictReader(file)}
    tex = (hostile / "report-files/bail_by_category.tex").read_text()
    assert "SUM" in tex and "\\input" not in tex and "$x" not in tex
    direction = bailscope.directions.load(hostile / "a.safetensors")
    for value in bailscope.analysis.analyze(hostile), direction, bailscope.steering.Add(direction):
        assert "&lt;script&gt;" in value._repr_html_() and "<script" not in value._repr_html_()


@given(st.text("ab[*\\{}$&#%_<>±→χé ").map(lambda text: " ".join(text.split())))
def test_latex_reads_back_as_the_text(text):
    (row,) = latex.tabular(["name"], [[text]], [False]).splitlines()[5:-2]
    assert LatexNodes2Text().latex_to_text(row.removesuffix(r" \\")) == text


def test_latex_names_the_default_wordings_emoji():
    assert "{[}large green circle{]}" in latex.tabular(["label"], [["🟢"]], [False])


def test_a_scan_shows_its_flagged_conversations(opened, tmp_path):
    model = tiny.model()
    logs = [data.Item.of(f"{SCRIPT} {n}").with_reply("No.").messages for n in range(8)]
    everything = bailscope.probes.Probe(0 * tiny.vector(), 1.0, "logistic", layer=1)
    scanned = scanning.scan(logs, model, tmp_path / "run", probe=everything, ask=2, progress=False)
    page = opened(scanned.folder, width=375)
    assert page.locator("#cards article").count() == scanned.trials["flagged"].sum() >= 6
    assert page.locator("#figure-kinds img").is_visible() and page.evaluate("window.ran") is None
    assert not page.locator("[name=arm]").is_visible()


@pytest.mark.slow
def test_twenty_thousand_trials_make_a_small_page_with_few_elements(opened, hostile, tmp_path):
    folder = shutil.copytree(hostile, tmp_path / "run")
    few = store.read_table(folder / "trials.parquet")
    copies = range(-(-20_000 // len(few)))
    many = pd.concat(few.assign(item=few["item"] + f"{n}", cluster=f"{n}") for n in copies)
    store.write_table(folder / "trials.parquet", many)
    assert report.write(folder).stat().st_size < 3e6
    page = opened(folder)
    assert page.inner_text("#count") == f"{len(many) // 4:,} of {len(many):,} match."
    assert page.locator("*").count() < 10_000


def test_trials_that_do_not_fit_are_left_out_by_whole_items_and_counted(monkeypatch):
    model, items = tiny.model(), [data.Item.of(f"Request {n}") for n in range(9)]
    edits = dict.fromkeys(
        ["ablate:mine", "ablate:random0"], bailscope.steering.Ablate(tiny.vector())
    )
    trials = evals.run(model, evals.Refusal(exact=True), items, edits)
    monkeypatch.setattr(transcripts, "_MOST_CHARACTERS", 600)
    packed = transcripts.of_trials(trials)
    assert packed["total"] == 27 and "ablate:random0" not in packed["texts"]
    assert list(np.unique(packed["trials"]["item"], return_counts=True)[1]) == [2] * 4
