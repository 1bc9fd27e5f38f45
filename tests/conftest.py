import gc
import shutil

import pytest
from helpers.machine import ROOT, SMALL_MODEL, require
from hypothesis import settings
from jaxtyping import install_import_hook

# Holds the shapes in these packages' annotations to what really flows through them.
install_import_hook(
    [f"bailscope.{package}" for package in ("directions", "probes", "steering")],
    "beartype.beartype(conf=beartype.BeartypeConf(is_pep484_tower=True))",
)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

FAULTS = [
    *("batch and padding", "beginning of sequence", "forbidden turns", "ignored tools"),
    *("turn marker in a message", "thinking", "broken replies", "forms of refusal"),
    *("layer and position", "placed addition", "strength zero", "ablation leak", "vision tower"),
    *("exception in a hook", "generation config", "half precision", "huge coordinate"),
    *("offloaded or quantised", "out of memory", "kill", "stale results", "nothing to find"),
    "degenerate layer",
]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """The slowest files go first, so that no process is left with one of them at the end."""
    marked = {mark.args[0] for item in items for mark in item.iter_markers("fault")}
    assert marked <= set(FAULTS), "an unknown kind of fault"
    if config.args == config.getini("testpaths"):
        assert marked == set(FAULTS), "a kind of fault has no test"
    slowest = {f"test_{name}" for name in ("notebooks", "planted", "docs", "study", "workers")}
    items.sort(key=lambda item: item.path.stem not in slowest)


def pytest_collection_finish():
    """The libraries are millions of objects, which every full collection would search again."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session")
def shared_data():
    folder = ROOT.parent / "shared" / "data"
    require(folder.is_dir(), "the public data in ../shared/data is not part of a clone")
    return folder


@pytest.fixture
def public_sets(shared_data, tmp_path, monkeypatch):
    """The SPICE files and the bail study's sources, as if they had been downloaded."""
    from bailscope.data import public

    monkeypatch.setenv(public.FOLDER_VARIABLE, str(tmp_path / "sets"))
    for name, file in (
        ("spice", "spice/interactions.json"),
        ("spice-questions", "spice/question_sequences.json"),
        ("spice-source", "spice/01_SPICE_experiment.py"),
        ("spice-results", "spice/llm_preference_results.csv"),
        *(
            (f"bail-{m.lower()}", f"bailbench/prompts/bail{m}.py")
            for m in ("Prompt", "String", "Tool")
        ),
    ):
        public.SETS[name].path.parent.mkdir(parents=True)
        shutil.copy(shared_data / file, public.SETS[name].path)


@pytest.fixture(scope="module", autouse=True)
def unrendered_figures(request):
    """Figures are built but not rendered, which is a third of a small study's time."""
    if request.node.get_closest_marker("rendered"):
        yield
        return

    def blank(name, _):
        return {f"{name}.png": b"", f"{name}.pdf": b""}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bailscope.report.figures.drawing.files", blank)
        yield


@pytest.fixture(scope="session")
def small_model():
    import bailscope

    return bailscope.load(SMALL_MODEL, device="cpu")


@pytest.fixture(scope="session")
def distinct_model(tmp_path_factory):
    from helpers.known import Known

    return Known("distinct", tmp_path_factory.mktemp("known"))
