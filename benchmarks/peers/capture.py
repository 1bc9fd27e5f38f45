"""Every layer at the last prompt token, beside three peers and the arithmetic."""

import timeit
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, nullcontext
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import linear
from torch.nn.utils.rnn import pad_sequence

import bailscope
from bailscope import data, evals
from bailscope.models.engine.backends.hooks import sharing_weights
from bailscope.models.engine.cpu import Products
from peers import plain
from peers.race import Bench, line, row

# From a batch of tokens, and the index of each row's last, to [row, layer, d_model].
Reader = Callable[[Tensor, tuple[range, list[int]]], Tensor]

_PRODUCT_ROWS = 2048


def request_rows(bench: Bench) -> Iterator[str]:
    return _rows(bench, "requests", [item.messages for side in bench.requests(64) for item in side])


def limit_rows(bench: Bench) -> Iterator[str]:
    """With no peer, so that it is quick on a large model too."""
    model, asked = bench.model, [item.messages for side in bench.requests(64) for item in side]
    model.residuals(asked[:2])
    ours = bench.time(partial(model.residuals, asked)).seconds
    limit, name = _seconds_per_token(bench) * model.count_tokens(asked), f"{len(asked)} requests"
    cells = f"{limit:.2f} s", f"{ours:.2f} s", f"{limit / ours:.0%}", "85%", "", ""
    yield line(f"Capture, {name}", "The limit", *cells, peer_seconds=limit, seconds=ours)


def plainly(model: bailscope.Model, conversations: Sequence[Any], size: int) -> Tensor:
    return _capture(model, _plain(model), conversations, size)


def spice_rows(bench: Bench) -> Iterator[str]:
    transcripts, wording = data.builtin_transcripts()[::3], evals.read_wording()
    if bench.folder:
        transcripts = data.read_items(bench.folder / "spice/interactions.json")
        wording = evals.read_wording(bench.folder / "spice/question_sequences.json")
    spice = evals.Spice(wording=wording)
    asked = [spice.messages(item, "2b", each) for item in transcripts for each in spice.questions]
    return _rows(bench, "SPICE prompts", asked)


def _rows(bench: Bench, kind: str, conversations: Sequence[Any]) -> Iterator[str]:
    model, name = bench.model, f"Capture, {len(conversations)} {kind}"
    peers = {"transformers": _plain, "transformer_lens": _transformer_lens, "nnsight": _nnsight}
    readers = {peer: make(model) for peer, make in peers.items() if find_spec(peer)}
    for absent in sorted(peers.keys() - readers.keys()):
        yield line(name, absent, *[""] * 5, "Skipped, as it is not installed")
    model.residuals(conversations[:2])
    ours = bench.time(partial(model.residuals, conversations))
    for peer, reader in readers.items():
        work = partial(_capture, model, reader)
        size = bench.best_batch(work, conversations)
        theirs = bench.time(partial(work, conversations, size))
        agreement = bench.agreement(ours.result, theirs.result)
        yield row(name, f"{peer}, batch {size}", theirs, ours, 3, agreement)


def _capture(
    model: bailscope.Model, reader: Reader, conversations: Sequence[Any], size: int
) -> Float[Tensor, "conversation layer d_model"]:
    prompts, states = list(map(torch.tensor, plain.prompts(model, conversations))), []
    for start in range(0, len(prompts), size):
        own = prompts[start : start + size]
        # Padding on the right needs no mask, as no real token comes after it.
        tokens = pad_sequence(own, batch_first=True).to(model.module.device)
        states.append(reader(tokens, (range(len(own)), [len(each) - 1 for each in own])))
    return torch.cat(states).cpu().float()


def _plain(model: bailscope.Model) -> Reader:
    decoder = model.module.model

    def read(tokens: Tensor, last: Any) -> Tensor:
        states = []
        with ExitStack() as hooks:
            for part in (*decoder.layers, decoder.norm):
                keep = part.register_forward_pre_hook(
                    lambda _, given: states.append(given[0][last])
                )
                hooks.enter_context(keep)
            decoder(tokens, use_cache=False)
        return torch.stack(states, 1)

    return read


def _transformer_lens(model: bailscope.Model) -> Reader:
    from bailscope.models.engine.backends.lens import Lens

    bridge = Lens.around(model.module).bridge
    names = [f"blocks.{layer}.hook_in" for layer in range(model.n_layers)]
    names.append(f"blocks.{model.n_layers - 1}.hook_out")

    def read(tokens: Tensor, last: Any) -> Tensor:
        _, cache = bridge.run_with_cache(tokens, names_filter=names, stop_at_layer=model.n_layers)
        return torch.stack([cache[name][last] for name in names], 1)

    return read


def _nnsight(model: bailscope.Model) -> Reader:
    import nnsight

    envoy = nnsight.NNsight(sharing_weights(model.module))

    def read(tokens: Tensor, last: Any) -> Tensor:
        with envoy.trace(tokens, use_cache=False) as tracer:
            blocks = envoy.model.layers
            states = [block.input[last] for block in blocks]
            stacked = nnsight.save(torch.stack([*states, blocks[-1].output[last]], 1))
            tracer.stop()
        return stacked

    return read


def _seconds_per_token(bench: Bench) -> float:
    """Two operations for each block parameter, at the best rate seen on the widest matrix."""
    module = bench.model.module
    weights = list(module.model.layers.parameters())
    widest = max(weights, key=torch.numel)
    widest = torch.nn.Parameter(widest.to(module.dtype))  # It may be stored in half precision.
    states, times = torch.randn(_PRODUCT_ROWS * bench.scale, widest.shape[1]).to(widest), []
    faster = Products((1, len(states))).if_suited(bench.model.d_model, module.device, module.dtype)
    for products in (nullcontext(), faster):
        with products:
            times += timeit.repeat(lambda: float(linear(states, widest)[0, 0]), number=1, repeat=8)
    return min(times) / len(states) * sum(map(torch.numel, weights)) / widest.numel()
