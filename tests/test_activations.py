import pytest
import torch
from helpers import tiny
from helpers.tiny import Plain, assert_close, vector
from hypothesis import given
from hypothesis import strategies as st

from bailscope import BailscopeError, activations, directions, probes
from bailscope.base import store
from bailscope.data import Item
from bailscope.steering import Ablate

TEXTS = [str(number) for number in range(300)]


@pytest.fixture(scope="module")
def model():
    return tiny.model()


@pytest.fixture(scope="module")
def expected(model):
    return Plain(model).residuals(TEXTS)


@pytest.fixture(scope="module")
def stored(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("activations")
    activations.capture(model, [Item.of(text, id=f"i{text}") for text in TEXTS], folder)
    assert len(list(folder.glob("*.safetensors"))) == 3
    return activations.load(folder)


@given(st.lists(st.integers(-300, 299), min_size=1, max_size=20), st.integers(-4, 3))
def test_any_selection_is_what_a_tensor_would_give(stored, expected, rows, layer):
    assert_close(stored[rows, layer], expected[rows, layer])
    assert_close(stored[rows][::2].tensor(), expected[rows][::2])
    assert_close(stored[rows[0], layer], expected[rows[0], layer])
    assert_close(stored[rows, 1:3], expected[rows, 1:3])
    assert_close(stored[rows].mean(), expected[rows].double().mean(0))
    assert stored[rows].ids == [f"i{TEXTS[row]}" for row in rows]


def test_probes_and_directions_take_it_in_place_of_a_tensor(model, stored, expected):
    labels, clusters = torch.arange(300) % 10 < 5, torch.arange(300) // 10
    tables = [probes.by_layer(each, labels, clusters, shuffles=0) for each in (stored, expected)]
    assert (tables[0]["auc"] - tables[1]["auc"]).abs().max() < 0.01
    sides = (
        [text for text, label in zip(TEXTS, labels, strict=True) if label == side]
        for side in (1, 0)
    )
    streamed = directions.fit(model, *sides, layer=2)
    whole = directions.from_residuals(stored[:, 2], labels, layer=2)
    assert_close(streamed.scale * streamed.vector, whole.scale * whole.vector, 1e-3)
    assert streamed.negative_mean == pytest.approx(whole.negative_mean, abs=1e-2)
    assert_close(
        stored[labels].mean()[2] - stored[~labels].mean()[2], (whole.scale * whole.vector).double()
    )


def test_a_capture_resumes_and_redoes_only_damaged_shards(model, tmp_path):
    def capture():
        return activations.capture(model, TEXTS, tmp_path, Ablate(vector()), layers=[3, 1])

    whole = capture().tensor()
    assert_close(whole, model.residuals(TEXTS, Ablate(vector()), layers=[3, 1]))
    cut, zeroed, sound = tmp_path.glob("*.safetensors")
    cut.write_bytes(cut.read_bytes()[:-1])
    with pytest.raises(BailscopeError, match=f"Cannot read .*{cut.name}"):
        activations.load(tmp_path).tensor()
    zeroed.write_bytes(zeroed.read_bytes()[:-8] + bytes(8))
    written = sound.stat().st_mtime_ns
    assert torch.equal(capture().tensor(), whole) and sound.stat().st_mtime_ns == written


def test_a_folder_is_never_given_to_other_activations(model, tmp_path):
    kept = activations.capture(model, ["a", "b"], tmp_path).tensor()
    for other, texts in [(model, ["b", "a"]), (tiny.model(seed=1), ["a", "b"])]:
        with pytest.raises(BailscopeError, match="holds other activations"):
            activations.capture(other, texts, tmp_path)
    with store.locked(tmp_path), pytest.raises(BailscopeError, match="Another run"):
        activations.capture(model, ["a", "b"], tmp_path)
    assert torch.equal(activations.load(tmp_path).tensor(), kept)


def test_some_layers_keep_their_numbers_and_damage_is_noticed_on_reading(model, expected, tmp_path):
    some = activations.capture(model, TEXTS[:20], tmp_path, layers=[3, 1])
    assert_close(some.at(1), expected[:20, 1])
    table = probes.by_layer(some, torch.arange(20) % 2, torch.arange(20) // 2, shuffles=0)
    assert list(table["layer"].unique()) == [3, 1]
    with pytest.raises(BailscopeError, match="Layer 0 was not captured"):
        some.at(0)
    (shard,) = tmp_path.glob("*.safetensors")
    shard.write_bytes(shard.read_bytes()[:-4] + bytes(4))
    with pytest.raises(BailscopeError, match="damaged"):
        activations.load(tmp_path).mean()


def test_a_lock_leaves_the_work_of_a_run_in_a_subfolder_alone(tmp_path):
    with store.replacing(tmp_path / "other/file") as scratch:
        scratch.write_text("half")
        with store.locked(tmp_path):
            assert scratch.exists()
