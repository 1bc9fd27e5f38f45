"""Read and edit the stream of a Llama-shaped model, each library in the way of its own manual."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Protocol

from torch import Tensor

import bailscope
from bailscope.models.engine.backends.hooks import sharing_weights

Inputs = Mapping[str, Any]
Edits = Mapping[int, Callable[[Tensor], Tensor]]


class Peer(Protocol):
    def capture(self, inputs: Inputs, layers: Sequence[int]) -> tuple[Tensor, dict[int, Tensor]]:
        """The logits, and the stream at each layer."""

    def edit(self, inputs: Inputs, edits: Edits) -> Tensor: ...


class Hooks:
    def __init__(self, model: bailscope.Model) -> None:
        self._module = model.module

    def capture(self, inputs: Inputs, layers: Sequence[int]) -> tuple[Tensor, dict[int, Tensor]]:
        streams: dict[int, Tensor] = {}
        keeping = {n: lambda stream, n=n: streams.setdefault(n, stream) for n in layers}
        return self.edit(inputs, keeping), streams

    def edit(self, inputs: Inputs, edits: Edits) -> Tensor:
        parts = [*self._module.model.layers, self._module.model.norm]
        with ExitStack() as hooks:
            for layer, change in edits.items():
                hook = parts[layer].register_forward_pre_hook(lambda _, a, f=change: (f(a[0]),))
                hooks.enter_context(hook)
            return self._module(**inputs).logits


class Lens:
    def __init__(self, model: bailscope.Model) -> None:
        from bailscope.models.engine.backends import lens

        self._bridge = lens.Lens.around(model.module).bridge
        self._names = [f"blocks.{layer}.hook_in" for layer in range(model.n_layers)]
        self._names.append(f"blocks.{model.n_layers - 1}.hook_out")

    def capture(self, inputs: Inputs, layers: Sequence[int]) -> tuple[Tensor, dict[int, Tensor]]:
        names, rest = [self._names[layer] for layer in layers], dict(inputs)
        logits, cache = self._bridge.run_with_cache(
            rest.pop("input_ids"), names_filter=names, **rest
        )
        return logits, {layer: cache[self._names[layer]] for layer in layers}

    def edit(self, inputs: Inputs, edits: Edits) -> Tensor:
        hooks = [(self._names[n], lambda value, hook, f=f: f(value)) for n, f in edits.items()]
        rest = dict(inputs)
        return self._bridge.run_with_hooks(rest.pop("input_ids"), fwd_hooks=hooks, **rest)


class Traces:
    def __init__(self, model: bailscope.Model) -> None:
        import nnsight

        self._envoy, self._save = nnsight.NNsight(sharing_weights(model.module)), nnsight.save
        self._parts = [*self._envoy.model.layers, self._envoy.model.norm]

    def capture(self, inputs: Inputs, layers: Sequence[int]) -> tuple[Tensor, dict[int, Tensor]]:
        parts, save = self._parts, self._save
        with self._envoy.trace(**inputs):
            streams = save({layer: parts[layer].input for layer in layers})
            logits = save(self._envoy.lm_head.output)
        return logits, streams

    def edit(self, inputs: Inputs, edits: Edits) -> Tensor:
        parts, save = self._parts, self._save
        with self._envoy.trace(**inputs):
            for layer in sorted(edits):
                edits[layer](parts[layer].input)
            logits = save(self._envoy.lm_head.output)
        return logits  # noqa: RET504 - a trace's block runs apart, and cannot return.


class Pyvene:
    """Each edit is given as a function, which pyvene takes as an intervention."""

    def __init__(self, model: bailscope.Model) -> None:
        self._module, self._last = sharing_weights(model.module), model.n_layers

    def capture(self, inputs: Inputs, layers: Sequence[int]) -> tuple[Tensor, dict[int, Tensor]]:
        streams: dict[int, Tensor] = {}
        keeping = {n: lambda stream, n=n: streams.setdefault(n, stream.clone()) for n in layers}
        return self.edit(inputs, keeping), streams

    def edit(self, inputs: Inputs, edits: Edits) -> Tensor:
        import pyvene

        sites = [
            {"layer": min(layer, self._last - 1), "intervention": lambda base, _, f=change: f(base)}
            | {"component": "block_output" if layer == self._last else "block_input"}
            for layer, change in edits.items()
        ]
        _, output = pyvene.IntervenableModel(sites, model=self._module)(base=dict(inputs))
        return output.logits


PEERS: dict[str, Callable[[bailscope.Model], Peer]] = {
    "transformers": Hooks,
    "transformer_lens": Lens,
    "nnsight": Traces,
    "pyvene": Pyvene,
}
