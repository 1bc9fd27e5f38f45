"""Other tools' files, against those tools themselves wherever they install."""

import json
import os
import shutil
from dataclasses import replace
from urllib.request import Request, urlopen

import gguf
import numpy as np
import pytest
import torch
from einops import rearrange
from helpers import tiny
from helpers.machine import ROOT
from helpers.servers import running
from helpers.tiny import assert_close
from steering_vectors import SteeringVector

from bailscope import BailscopeError, directions
from bailscope.cli.parser import Parser
from bailscope.cli.with_files import convert
from bailscope.steering import Add


def at(layer, width=tiny.WIDTH, **more):
    vector = tiny.vector(layer, width)
    return directions.Direction(vector / vector.norm(), 9.0 + layer, 0.5, layer, **more)


def added(direction):
    return direction.scale * direction.vector


def prompt_of(model):
    return torch.tensor([tiny.Plain(model).prompt("a")])


def logprobs(module, tokens):
    with torch.no_grad():
        return module(tokens, use_cache=False).logits[0, -1].log_softmax(-1)


def under_add(model, direction):
    """The next token's log-probabilities, from the stream that bailscope's own edit leaves."""
    last = model.residuals(["a"], Add(direction))[0, -1]
    return model.module.lm_head(model.module.model.norm(last)).log_softmax(-1).detach()


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_gguf(path, tensors, kind="controlvector", **fields):
    writer = gguf.GGUFWriter(path, kind)
    for name, text in fields.items():
        writer.add_string(f"controlvector.{name}", text)
    for name, array in tensors.items():
        writer.add_tensor(name, array)
    finish(writer)
    return path


def write_for_llama_cpp(module, path):
    config, writer = module.config, gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(256)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list([f"t{number}" for number in range(config.vocab_size)])
    writer.add_token_merges(["t 0"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for key, weight in module.named_parameters():
        if "q_proj" in key or "k_proj" in key:  # llama.cpp rotates neighbouring pairs.
            weight = rearrange(weight, "(h two d) i -> (h d two) i", two=2, d=config.head_dim // 2)
        writer.add_tensor(names.get_name(key, [".weight"]), weight.detach().numpy())
    finish(writer)


@pytest.mark.parametrize("layer", [2, tiny.DEPTH])
def test_llama_cpp_steers_as_add_does(tmp_path, layer):
    program = shutil.which("llama-server", path=f"{ROOT}/build/llama/bin:{os.environ['PATH']}")
    if not program:
        pytest.skip("needs llama.cpp's llama-server")
    model = tiny.model()
    write_for_llama_cpp(model.module, tmp_path / "m.gguf")
    directions.export(at(layer), tmp_path / "d.gguf")
    command = program, "--model", tmp_path / "m.gguf", "--control-vector", tmp_path / "d.gguf"
    exactly = "--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off"
    asked = {"prompt": prompt_of(model)[0].tolist(), "n_predict": 1, "n_probs": 20, "seed": 0}
    with running([*command, *exactly, "--threads", "1"], tmp_path / "log") as url:
        request = Request(url.replace("/v1", "/completion"), json.dumps(asked).encode())
        with urlopen(request, timeout=30) as reply:
            top = json.load(reply)["completion_probabilities"][0]["top_logprobs"]
    tokens, theirs = [each["id"] for each in top], torch.tensor([each["logprob"] for each in top])
    assert (under_add(model, at(layer))[tokens] - theirs).abs().max() < 1e-3
    one_early = replace(at(layer), layer=layer - 1)
    assert (under_add(model, one_early)[tokens] - theirs).abs().max() > 0.1


def test_repeng_steers_as_add_does_with_its_file_and_with_ours(tmp_path, monkeypatch):
    monkeypatch.setattr(np, "float_", np.float64, raising=False)  # repeng 0.4 predates NumPy 2.
    repeng = pytest.importorskip("repeng")
    model = tiny.model()
    made = repeng.ControlVector("llama", {n: tiny.vector(n).numpy() for n in (2, 1)})
    made.export_gguf(tmp_path / "theirs.gguf")
    directions.export(at(2), tmp_path / "ours.gguf")
    for vector, direction in (
        (made, directions.load(tmp_path / "theirs.gguf", layer=2)),
        (repeng.ControlVector.import_gguf(tmp_path / "ours.gguf"), at(2)),
    ):
        controlled = repeng.ControlModel(tiny.module(), [1])
        controlled.set_control(vector)
        assert_close(logprobs(controlled, prompt_of(model)), under_add(model, direction))


def test_steering_vectors_steers_as_add_does(tmp_path):
    model, module = tiny.model(), tiny.module()
    directions.export(at(1), tmp_path / "d.pt", format="steering_vectors")
    with SteeringVector(torch.load(tmp_path / "d.pt")).apply(module):
        assert_close(logprobs(module, prompt_of(model)), under_add(model, at(1)))


def test_a_persona_vector_is_the_difference_of_means_at_the_layer_of_its_row(tmp_path):
    model, plain = tiny.model(), tiny.Plain(tiny.model())
    with torch.no_grad():
        a, b = (
            torch.cat(model.module(tokens, output_hidden_states=True).hidden_states)[:, -1]
            for tokens in (torch.tensor([plain.prompt(text)]) for text in "ab")
        )
    torch.save(a - b, path := tmp_path / "evil_prompt_last_diff.pt")
    assert [each.layer for each in directions.load_layers(path)] == [1, 2, 3]  # Row 0 is zero.
    ours = model.residuals(["a", "b"])
    assert_close(added(directions.load(path, layer=2)), ours[0, 2] - ours[1, 2], 1e-3)
    path = path.rename(tmp_path / "evil_response_avg_diff.pt")
    assert directions.load(path, layer=1).position == "reply"
    with pytest.raises(BailscopeError, match="needs its format"):
        directions.load(path.rename(tmp_path / "rows.pt"), layer=1)


def test_easysteer_s_vectors_are_read_only_if_they_are_for_the_stream(tmp_path):
    def file(component, method="diffmean"):
        about = json.dumps({"version": 1, "component": component, "metadata": None})
        tensors = {f"direction.{n}": tiny.vector(n).numpy() for n in (0, 1)}
        return write_gguf(tmp_path / "e.gguf", tensors, method=method, easysteer=about)

    for component in ("hidden_states", None):
        assert_close(added(directions.load(file(component), layer=1)), tiny.vector(0))
    for other in (("attention_heads",), ("router_logits",), (None, "iti")):
        with pytest.raises(BailscopeError, match="not the residual stream"):
            directions.load_layers(file(*other))


@pytest.mark.parametrize(
    ("name", "format"),
    [
        ("d.safetensors", None),
        ("d.gguf", None),
        ("d_response_avg_diff.pt", None),
        ("d.pt", "persona_vectors"),
        ("d.pt", "steering_vectors"),
    ],
)
def test_several_layers_come_back_and_one_can_be_picked(tmp_path, name, format):
    directions.export([at(2), at(11)], path := tmp_path / name, format=format)
    assert [each.layer for each in directions.load_layers(path, format=format)] == [2, 11]
    assert_close(added(directions.load(path, layer=11, format=format)), added(at(11)), 1e-6)
    for layer in (None, 3, -1):
        with pytest.raises(BailscopeError, match=r"layers \[2, 11\]"):
            directions.load(path, layer=layer, format=format)


@pytest.mark.parametrize(
    ("given", "name", "format", "complaint"),
    [
        ([], "d.pt", None, "one or more"),
        (at(1), "d.gguf", None, "cannot add at layer 1"),
        (at(0), "d.pt", "steering_vectors", "cannot add at layer 0"),
        (replace(at(2), layer=-1), "d.pt", "persona_vectors", "counted from 0"),
        ([at(2), at(2)], "d.gguf", None, "one direction at each layer"),
        ([at(2), at(3, 8)], "d.gguf", None, "different models"),
        ([at(2, model="a"), at(3, model="b")], "d.gguf", None, "different models"),
        ([at(2), at(3)], "d.pt", None, "holds one direction"),
        (at(2), "d.npy", None, "End the name"),
        (at(2), "d.pt", "torch", "not one of"),
        (at(2), "d.safetensors", "gguf", "cannot be in the format"),
    ],
)
def test_what_a_format_cannot_hold_leaves_no_file(tmp_path, given, name, format, complaint):
    with pytest.raises(BailscopeError, match=complaint):
        directions.export(given, tmp_path / name, format=format)
    assert not list(tmp_path.iterdir())


def test_losing_a_subspace_is_said(tmp_path, caplog):
    directions.export(at(2, further=at(3).vector[None]), tmp_path / "d.pt")
    assert "only the first vector" in caplog.text


def test_a_gguf_file_that_is_no_control_vector_is_refused(tmp_path):
    path, ones = tmp_path / "d.gguf", np.ones(8, np.float32)
    with pytest.raises(BailscopeError, match="no such file"):
        directions.load(path)
    for tensors, kind, complaint in (
        ({"direction.1": ones}, "llama", "not a control vector"),
        ({"direction.-1": ones}, "controlvector", "not a block's direction"),
        ({"direction.1": ones.reshape(2, 4)}, "controlvector", "vector of floats"),
        ({"direction.1": 0 * ones}, "controlvector", "not zero"),
        ({"direction.1": np.nan * ones}, "controlvector", "not a number"),
    ):
        with pytest.raises(BailscopeError, match=complaint):
            directions.load(write_gguf(path, tensors, kind))
    whole = write_gguf(path, {"direction.1": ones}).read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(BailscopeError, match="Cannot read"):
            directions.load(path)


def test_the_command_converts_and_replaces_nothing(tmp_path, monkeypatch, capsys):
    def run(line):
        given = vars(Parser(convert).parse_args(line.split()))
        given.pop("run")(**given)

    monkeypatch.chdir(tmp_path)
    directions.save_layers([at(1), at(2), at(3)], "all.safetensors")
    run("all.safetensors d.gguf --layers 2 3")
    assert "[2, 3]" in capsys.readouterr().out
    run("d.gguf blocks.pt --to steering_vectors")
    run("blocks.pt one.pt --from steering_vectors --layers 3")
    assert_close(torch.load("one.pt"), added(at(3)), 1e-6)
    run("one.pt one.safetensors --layers 3")
    assert directions.load("one.safetensors").layer == 3
    before = (tmp_path / "d.gguf").read_bytes()
    with pytest.raises(BailscopeError, match="exists already"):
        run("one.safetensors d.gguf")
    assert (tmp_path / "d.gguf").read_bytes() == before
    directions.export(at(2), "d.gguf", overwrite=True)
    assert directions.load("d.gguf").layer == 2
