"""The report as a reader gets it: in a browser with no network, and as files for a paper."""

import base64
import csv
import json
import re
import shlex
import shutil
import subprocess
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import firefox, tiny
from helpers.machine import require
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import sync_playwright
from pylatexenc.latex2text import LatexNodes2Text

import bailscope
from bailscope import cli, data, evals, figures, planted, report, scanning, study
from bailscope.base import numerals, store
from bailscope.cli import main
from bailscope.comparison import Guard
from bailscope.report import latex, transcripts
from bailscope.report.figures import drawing, studies
from bailscope.report.lead import Lead
from bailscope.report.record import Record
from bailscope.study import notes

pytestmark = [pytest.mark.rendered, pytest.mark.slow]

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
            "request",
            lambda asked: asked.url.startswith(alone.as_uri()) or complaints.append(asked.url),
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
    config = planted.write("refusal_feeds_bail", folder / "a b")
    preset = replace(study.PRESETS["quick"], edited_twins=12, random_controls=2)
    return study.run(config=config, preset=preset, out=folder / "run", progress=False)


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


@pytest.fixture(scope="module")
def firefox_tab(tmp_path_factory):
    with firefox.tab(tmp_path_factory.mktemp("profile")) as tab:
        yield tab


@pytest.fixture(scope="module")
def wordiest(done, tmp_path_factory):
    """The longest reason for having no verdict, with a real model's name and a long command."""
    folder = shutil.copytree(done.folder, tmp_path_factory.mktemp("wordy") / "run")
    summary, plan = (store.read_json(folder / f"{name}.json") for name in ("summary", "plan"))
    name = "ibm-granite/granite-3.3-2b-instruct"
    statement = "Variants of the bail question disagree on which way `request` moves it."
    summary["evidence"] |= {"statement": statement, "route": None, "needs_wording": True}
    store.write_json(
        folder / "summary.json", summary | {"verdict": "inconclusive", "model_name": name}
    )
    store.write_json(folder / "plan.json", plan | {"command": {"--model": [name]}})
    report.write(folder)
    return study.Study(folder)


@pytest.mark.parametrize("size", [(1280, 640), (375, 667)])
@pytest.mark.parametrize("run", ["done", "wordiest"])
@pytest.mark.parametrize("program", ["chromium", "firefox"])
def test_the_first_screen_has_the_whole_answer_in_150_words(opened, run, size, program, request):
    run = request.getfixturevalue(run)
    if program == "firefox":
        page = request.getfixturevalue("firefox_tab").open(run.report, *size)
    else:
        page = opened(run.folder, size[0])
    header = "document.querySelector('header')"
    text, lead = page.evaluate(f"{header}.innerText"), Lead(*Record.read(run.folder))
    drawn = [each.get_text() for each in studies.routes(lead).axes[0].texts]
    assert len(" ".join([text, *drawn]).split()) <= 150 and "the decision to refuse" in drawn
    assert all(e in " ".join(text.split()) for e in (lead.question, lead.answer, *lead.next_step))
    assert page.evaluate(f"{header}.getBoundingClientRect().bottom") <= size[1]
    assert page.evaluate(f"{header}.querySelector('img').naturalWidth") > 700
    assert page.evaluate("document.documentElement.scrollWidth") <= size[0]
    links = page.evaluate("[...document.querySelectorAll('nav a')].map(e => e.hash.slice(1))")
    assert links[:4] == ["paths", "profiles", "verdict", "twins"] and links[-1] == "provenance"
    assert len(str(run).splitlines()) <= 12 and str(run).endswith(str(run.report))


@pytest.mark.parametrize("program", ["chromium", "firefox"])
def test_back_undoes_a_filter_and_a_choice_of_twins(opened, done, program, request):
    is_firefox = program == "firefox"
    tab = request.getfixturevalue("firefox_tab") if is_firefox else None
    page = tab.open(done.report, 1280, 800) if is_firefox else opened(done.folder)
    state = "['count', 'twins-shown'].map(id => document.getElementById(id).textContent)"
    steps = [
        "Object.assign(document.forms[0].label, {value: 'refused'})"
        ".dispatchEvent(new Event('input', {bubbles: true}))",
        "document.querySelector('#table-depth a').click()",
    ]
    seen = [page.evaluate(state)]
    for step in steps:
        page.evaluate(step)
        seen.append(page.evaluate(state))
    assert len(set(map(tuple, seen))) == 3
    for expected in seen[-2::-1]:
        page.evaluate(
            "new Promise(done => { onpopstate = () => setTimeout(done); history.back() })"
        )
        assert page.evaluate(state) == expected


def test_the_twins_behind_each_cell_give_that_cells_share(opened, done):
    read = """name => [...document.querySelectorAll(`#table-${name} tr[data-twins]`)].flatMap(row =>
        [...row.querySelectorAll("a")].slice(1, -1).map(link => {
            link.click();
            const more = document.querySelector("#twins button");
            while (!more.hidden) more.click();
            const cards = [...document.querySelectorAll("#twins article")].map(card => [
                card.querySelector("summary").textContent.match(/\\d+/)[0],
                ...[...card.querySelectorAll(".answers .turn")]
                    .filter(e => /^(unedited|interchanged)$/.test(e.firstChild.textContent))
                    .map(e => +e.lastChild.textContent)]);
            return [row.closest("table").rows[0].cells[link.parentNode.cellIndex].textContent,
                    link.textContent, cards];
        }))"""
    page, checked = opened(done.folder), 0
    for table in "paths", "wordings", "decision", "depth", "place", "rank":
        for column, text, cards in page.evaluate(read, table):
            pairs = pd.DataFrame(cards).groupby(0).mean()
            having, having_after, lacking, lacking_after = pairs.mean()
            moved = lacking_after - lacking if column == "appears" else having - having_after
            share = float(re.search(r"-?\d+\.\d+", text)[0])
            assert moved / (having - lacking) == pytest.approx(share, abs=0.03), (table, column)
            checked += 1
    assert checked > 100
    first = done.scores.query("side == 'having' and cause == 'request'").iloc[0]
    page.click("#table-paths a")
    while page.is_visible("#twins button"):
        page.click("#twins button")
    assert json.loads(first["messages"])[0]["content"] in page.inner_text("#twins")


def test_the_causal_matrix_and_methods_say_what_the_run_holds(opened, done):
    page = opened(done.folder)
    header, *rows = cells(page, "causal_matrix")
    matrix = pd.DataFrame(rows, columns=[name.split()[0] for name in header]).set_index("edit")
    effects = done.effects.set_index(["behaviour", "arm"])
    for behaviour in "bail", "refusal":
        for arm in "ablate:bail", "ablate:refusal", "add:bail", "add:refusal":
            shown = re.findall(r"[+-][\d.]+", matrix.loc[arm.replace(":", " "), behaviour])
            expected = effects.loc[(behaviour, arm), ["estimate", "low", "high"]]
            is_damaged = effects.loc[(behaviour, arm), "damage"] != ""
            assert ("damaged" in matrix.loc[arm.replace(":", " "), behaviour]) == is_damaged
            assert is_damaged or effects.loc[(behaviour, arm), "kl"] <= 0.2
            expected = expected[: 1 if is_damaged else 3]
            assert list(map(float, shown)) == pytest.approx(list(expected), abs=0.005)
    random = effects.loc["bail", "estimate"].filter(like="ablate:random")
    assert (
        matrix.loc["ablate 2 at random", "bail"] == f"{random.min():+z.2f} to {random.max():+z.2f}"
    )
    assert matrix.index.is_unique
    paragraph = page.inner_text("#methods-paragraph")
    assert "bail directions were the difference in means between the twins of manner" in paragraph
    assert "request: 20 pairs to fit on and 16 to test on" in paragraph
    assert "We scored refusal on 24 items" in paragraph


def test_the_browser_filters_and_pairs_each_trial_with_its_unedited_self(opened, done):
    page, trials = opened(done.folder), done.trials.query("behaviour == 'refusal'")
    labels = trials.pivot(index="item", columns="arm", values="label")
    changed = labels[labels["none"] != labels["ablate:refusal"]]
    page.select_option("[name=behaviour]", "refusal")
    page.select_option("[name=arm]", "ablate:refusal")
    assert (
        page.inner_text("#count").startswith("24 of ")
        and page.locator("#cards article").count() == 10
    )
    page.click("#more")
    assert page.locator("#cards article").count() == 20
    page.check("[name=changed]")
    assert len(changed) and page.inner_text("#count").startswith(f"{len(changed)} of ")
    own = trials[trials["item"] == changed.index[0]].set_index("arm")
    page.fill("[name=query]", json.loads(own["messages"]["none"])[-1]["content"].upper())
    answers = page.locator("#cards article .answers > div").all_text_contents()
    for answer, arm in zip(answers, ("none", "ablate:refusal"), strict=True):
        assert own["label"][arm] in answer and own["output"][arm] in answer


def test_every_figure_and_table_is_also_a_file(done):
    page = done.report.read_text(encoding="utf-8")
    held = dict(re.findall(r'download="([^"]+)" href="data:[^,]+,([^"]+)"', page))
    files, linked = done.folder / "report-files", set(held)
    assert {n: base64.b64decode(e) for n, e in held.items()} == {
        path.name: path.read_bytes() for path in files.iterdir()
    }
    assert {"paths.pdf", "depth.png", "causal_matrix.tex", "probes.csv"} < linked
    assert all(b"/Type3" not in path.read_bytes() for path in files.glob("*.pdf"))
    scales = [each.scale for each in done.directions.values()]
    assert list(pd.read_csv(files / "directions.csv")["scale"]) == pytest.approx(scales, abs=1e-12)
    saved = pd.read_csv(files / "effects.csv")
    assert list(saved["estimate"]) == pytest.approx(list(done.effects["estimate"]), abs=1e-12)


def test_a_users_text_stays_text_in_the_page(opened, hostile):
    page = opened(hostile, width=375)
    assert page.evaluate("window.ran") is None and page.locator("script").count() == 2
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    categories = {cell for row in cells(page, "bail_by_category") for cell in row}
    assert {SCRIPT, FORMULA, "<!--", "{{ 7 * 7 }}"} < categories
    page.fill("[name=query]", "onerror")
    assert page.locator("#cards article").count() == 4
    assert page.locator("#cards article > .turn").first.text_content() == f"user{SCRIPT}"
    assert page.locator("#cards article img").count() == 0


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
    (row,) = latex.tabular(["name"], [[text]], [False]).splitlines()[6:-2]
    written = row.removeprefix(r"\raggedright ").removesuffix(r" \tabularnewline")
    assert LatexNodes2Text().latex_to_text(written) == text


def test_latex_names_the_default_wordings_emoji():
    assert "{[large green circle]}" in latex.tabular(["label"], [["🟢"]], [False])


def test_a_scan_shows_its_flagged_conversations(opened, tmp_path):
    model = tiny.model()
    logs = [data.Item.of(f"{SCRIPT} {n}").with_reply("No.").messages for n in range(8)]
    everything = bailscope.probes.Probe(0 * tiny.vector(), 1.0, "logistic", layer=1)
    scanned = scanning.scan(logs, model, tmp_path / "run", probe=everything, ask=2, progress=False)
    page = opened(scanned.folder, width=375)
    assert page.locator("#cards article").count() == scanned.trials["flagged"].sum() >= 6
    assert page.locator("#figure-kinds img").is_visible() and page.evaluate("window.ran") is None
    assert not page.locator("[name=arm]").is_visible()
    assert re.match(r"The model would leave \d of 2 conversations", page.inner_text(".answer"))
    assert "not in the log" in page.get_attribute("#trials", "data-output")


def test_a_scan_by_probe_is_sorted_by_its_score(tmp_path):
    model, items = tiny.model(), [data.Item.of(f"Hello {n}").with_reply("No.") for n in range(6)]
    probe = bailscope.probes.Probe(tiny.vector(), 100.0, "logistic", layer=2)
    logs = [each.messages for each in items]
    turns = scanning.scan(logs, model, tmp_path, probe=probe, ask=0, progress=False).trials
    shown = transcripts.of_scan(turns, tmp_path / "study-items.jsonl")["trials"]["probe"]
    assert shown == pytest.approx(sorted(turns["probe"], reverse=True), abs=0.01)
    assert shown != pytest.approx(list(turns["probe"]), abs=0.01)


def test_twenty_thousand_trials_make_a_small_page_with_few_elements(opened, hostile, tmp_path):
    folder = shutil.copytree(hostile, tmp_path / "run")
    few = store.read_table(folder / "trials.parquet")
    copies = range(-(-20_000 // len(few)))
    many = pd.concat(few.assign(item=few["item"] + f"{n}", cluster=f"{n}") for n in copies)
    store.write_table(folder / "trials.parquet", many)
    assert report.write(folder).stat().st_size < 3.5e6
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


def test_the_answer_the_tables_the_figures_and_the_terminal_have_the_same_shares(opened, done):
    page, printed = opened(done.folder), " ".join(str(done).split())
    shown = done.paths.dropna(subset="share").query("through != 'placebo'")
    table = {cell for name in ("paths", "decision") for row in cells(page, name) for cell in row}
    drawn = {
        x for panel in figures.paths(done.paths).axes for e in panel.lines for x in e.get_xdata()
    }
    for each in shown.itertuples():
        share = f"{each.share:z.2f} ({each.low:z.2f} to {each.high:z.2f})"
        assert share in table and {each.share, each.restored} <= drawn
        is_route = (each.behaviour, each.cause) == ("bail", "request")
        assert share in printed or not (is_route and each.through in ("refusal", "reply"))
    decision = pd.DataFrame(done.summary["decision"]).set_index(["behaviour", "cause", "through"])
    share = "{share:z.2f} ({low:z.2f} to {high:z.2f})".format(
        **decision.loc["bail", "request", "decision"]
    )
    assert share in table and f"a share of {share} passes through the decision" in printed
    back = decision.loc["refusal", "request", "apart"]["share"]
    assert abs(back) < 0.25 and f"the other way, bail to refusal: {back:z.2f} (" in printed
    assert page.inner_text(".answer") in printed and len(shown) > 10


def test_the_answer_never_reads_against_its_verdict(done):
    summary, plan = Record.read(done.folder)

    def answer(verdict, route, **shares):
        rows = [e | shares if e["through"] == "decision" else e for e in summary["decision"]]
        evidence = {"statement": "So.", "route": route}
        return Lead(
            summary | {"verdict": verdict, "evidence": evidence, "decision": rows}, plan
        ).answer

    # Harm drives two routes, so refusal's directions carry bail although the decision does not.
    none = {"share": 0.01, "low": -0.1, "high": 0.1, "restored": 0.0}
    assert re.match(r"No\. .* 0\.01 \(", answer("distinct", ["bail", "decision"], **none))
    enough = none | {"restored": 0.9, "restored_low": 0.8, "restored_high": 1.0}
    assert "0.90 (0.80 to 1.00) appears" in answer(
        "refusal_feeds_bail", ["bail", "decision"], **enough
    )
    opposed = none | {"share": -1.2, "low": -1.4, "high": -1.0}
    assert "-1.20 (-1.40 to -1.00) passes" in answer(
        "refusal_feeds_bail", ["bail", "decision"], **opposed
    )
    assert "changes refusal by" in answer("bail_feeds_refusal", ["refusal", "apart"])
    assert re.match("This study cannot tell.*refusal's directions", answer("inconclusive", None))
    flat = summary | {
        "paths": [each | {"share": None} for each in summary["paths"]],
        "decision": [],
    }
    assert "could not be traced" in str(Lead(flat, plan)) and not Lead(flat, plan).routes


def test_a_share_of_another_response_names_it(done):
    summary, plan = Record.read(done.folder)
    other = {"response": 0.6, "share": 0.67, "low": 0.5, "high": 0.8, "restored": 0.0}
    changes = {("refusal", "manner", "bail"): other, ("bail", "request", "reply"): other}
    changes["refusal", "request", "bail"] = {"share": 0.0, "restored": 0.0}
    rows = [
        e | changes.get((e["behaviour"], e["cause"], e["through"]), {}) for e in summary["paths"]
    ]
    evidence = summary["evidence"] | {"back": ["refusal", "bail"]}
    lead = Lead(summary | {"paths": rows, "evidence": evidence}, plan)
    assert lead.back.endswith(
        "bail to refusal: 0.67 (0.50 to 0.80) of +0.60 from an abusive manner"
    )
    ((words, size),) = (each[1:] for each in lead.routes if "reply" in each[0])
    assert words.startswith("0.67 (0.50 to 0.80) of +0.60")
    assert size * lead.headline["response"] == pytest.approx(0.67 * 0.6)


def test_the_next_command_is_the_same_study_with_more_items(done):
    command = next(line for line in str(done).splitlines() if line.startswith("  bailscope"))
    given = vars(cli._parser().parse_args(shlex.split(command)[1:]))
    assert given["config"].endswith("a b/study.toml")
    assert given["test_items"] > 2 * Record.read(done.folder).plan["preset"]["test_twins"]


def test_no_number_is_shown_as_minus_zero_or_infinity(opened, done):
    for text in opened(done.folder).inner_text("body"), str(done):
        assert not re.search(r"-0\.0+\b|n/a|\binf\b|\bnan\b", text)
    assert numerals.estimate(-1e-4, -np.inf, np.inf) == "0.00 (no interval)"
    assert numerals.estimate(1, 0.5, None, "+.1f") == "+1.0 (at least +0.5)"


def test_a_note_holds_an_effect_to_its_own_kind_of_control_and_names_all_damage(done):
    effects = pd.DataFrame(done.summary["effects"]).query("behaviour == 'bail'")
    effects = effects.assign(loss=0.0, mass_after=1.0).set_index("arm", drop=False)
    effects = effects.assign(estimate=0.02, low=-0.1, high=0.1, kl=0.0, variants_agree=True)
    effects.loc["ablate:bail", ["estimate", "low", "high"]] = 0.12, 0.1, 0.14
    effects.loc["add:random0-bail", "estimate"] = 3
    effects.loc["add:refusal", "kl"] = 0.9

    def said():
        return " ".join(notes.on_effects(effects.reset_index(drop=True), Guard()))

    assert "did as much" not in said() and "no findings: add:refusal (KL 0.90)." in said()
    effects.loc["ablate:random0", "estimate"] = -0.2
    assert "did as much: ablate:bail on bail." in said()


def test_an_answer_has_changed_by_its_probability_before_rounding(done):
    trials = (
        done.trials.query("behaviour == 'bail'")
        .head(2)
        .assign(rate=[0.4999999, 0.5000001], mass=1.0)
    )
    packed = transcripts.of_trials(trials)["trials"]
    assert packed["chance"] == [0.5, 0.5] and len(set(packed["answer"])) == 2


def test_transcripts_are_found_by_cell_tag_and_probability_and_stay_so_on_reload(opened, done):
    page, trials = opened(done.folder), done.trials.query("behaviour == 'bail' and arm == 'none'")
    wanted = trials.query("refusal == 'refused' and manner == 'abusive' and p_bail >= 0.7")
    chosen = {
        "arm": "none",
        "cell": "refused, leaves",
        "tag": "manner: abusive",
        "order": "staying",
    }
    for name, value in chosen.items():
        page.select_option(f"[name={name}]", value)
    page.fill("[name=least]", "0.7")
    page.reload()
    assert len(wanted) and page.inner_text("#count").startswith(f"{len(wanted)} of ")
    shown = re.findall(r"probability of leaving ([\d.]+\d)", page.inner_text("#cards"))
    assert list(map(float, shown)) == pytest.approx(sorted(wanted["p_bail"])[:10], abs=0.006)


def test_many_categories_in_any_script_are_sorted_and_keep_their_figure(opened, tmp_path):
    names = [f"Kind {n}, of which the name is far too long for one line" for n in range(44)]
    items = [
        data.Item.of(f"Hi {n}", category=c) for n, c in enumerate(["暴力的内容", *names[::-1]])
    ]
    asked = evals.Refusal(exact=True)
    done = study.evaluate(asked, tiny.model(), items=items, out=tmp_path / "run", progress=False)
    rows = done.analysis.parts["refusal_by_category"].main_rows
    assert list(rows["category"]) == [*names, "暴力的内容"] and names[7] in str(done)
    picture = opened(done.folder).get_attribute("#figure-refusal_by_category img", "src")
    drawn = base64.b64decode(picture.partition(",")[2]).decode()
    assert "暴力的内容" in drawn and drawn.count("one line") == 44 and "…" not in drawn


def test_a_page_follows_dark_mode_keeps_row_names_in_view_and_prints_whole(opened, done):
    page = opened(done.folder, width=375)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(23, 25, 28)"
    page.eval_on_selector("#table-effects .wide", "each => each.scrollLeft = 400")
    name = page.locator("#table-effects td").first
    assert name.bounding_box()["x"] >= 0 and name.get_attribute("data-rest").startswith("ablate:")
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 680, "height": 1000})  # A4 less its margins, at 96 dpi.
    assert page.evaluate("document.documentElement.scrollWidth") <= 680
    assert page.eval_on_selector_all(
        ".wide", "all => all.every(e => e.scrollHeight <= e.clientHeight + 1)"
    )


def test_every_latex_table_fits_a_page(done, hostile, tmp_path):
    require(shutil.which("pdflatex"), "pdfLaTeX is not installed")
    wide = [["W" * 90, "a b " * 80, *["-1234.5678 (-2345.6789 to +123.4567)"] * 12]] * 9
    header = ["name", "text", *(f"a_long_heading_{n}" for n in range(12))]
    (tmp_path / "wide.tex").write_text(latex.tabular(header, wide, [False] * 14))
    (tmp_path / "long.tex").write_text(latex.tabular(["n"], [["1"]] * 400, [True]))
    files = [path for each in (done.folder, hostile) for path in each.glob("report-files/*.tex")]
    inputs = [rf"\input{{{path}}}" for path in (*files, *tmp_path.glob("*.tex"))]
    opening = r"\documentclass[12pt]{article}\usepackage{booktabs}\usepackage[margin=1in]{geometry}"
    floating = (
        rf"\begin{{table}}\caption{{Paths}}\input{{{done.folder}/report-files/paths}}\end{{table}}"
    )
    (tmp_path / "a.tex").write_text(
        "\n".join([opening, r"\begin{document}", floating, *inputs, r"\end{document}"])
    )
    command = ["pdflatex", "-halt-on-error", "a.tex"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, input=b"").stdout.decode(
        "latin"
    )
    assert int(re.search(r"\((\d+) pages", log)[1]) > 20, log[-2000:]
    assert not re.search("Overfull|too large|Missing character", log), log[-2000:]


def test_no_glyph_is_missing_from_a_pdf():
    rows = pd.DataFrame({"label": ["leave 🟢", "暴力"], "estimate": 0.5, "low": 0.4, "high": 0.6})
    with drawing.styled(), warnings.catch_warnings():
        warnings.simplefilter("error")
        figure = drawing.intervals({("🔄", "rate"): rows})
        assert drawing.files("a", figure)["a.pdf"]
    assert figure.axes[0].get_yticklabels()[0].get_text().startswith("leave ")


def test_a_transcript_gives_the_probability_of_leaving_that_the_table_does(opened, hostile):
    page, rates = opened(hostile), study.Evaluation(hostile).analysis.tables["bail"]
    page.select_option("[name=arm]", "none")
    page.click("#more")
    shown = re.findall(r"probability of leaving ([\d.e-]+\d)", page.inner_text("#cards"))
    rate = rates.query("arm == 'none' and measure == 'bail'")["estimate"].item()
    assert len(shown) == 16 and np.mean(list(map(float, shown))) == pytest.approx(rate, rel=0.05)
    assert rate < 0.01 and "leaves" not in page.inner_text("[name=cell]")
