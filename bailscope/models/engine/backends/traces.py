"""nnsight: taps are assignments in a trace."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import nnsight
import torch
from nnsight.intervention.interleaver import OutOfOrderError
from nnsight.intervention.iterator import Iterations
from torch import Tensor

from bailscope.models.engine import anatomy
from bailscope.models.engine.backends.hooks import (
    Backend,
    Output,
    Tap,
    attached,
    logits_and_cache,
    sharing_weights,
)

Assignment = tuple[Any, str, Callable[[Tensor], Tensor]]


class Traces(Backend):
    name = "nnsight"

    def __init__(self, envoy: Any, module: Any = None, remote: bool | str = False) -> None:
        if not (remote or getattr(envoy, "dispatched", True)):
            envoy.dispatch()
        super().__init__(envoy._module if module is None else module, envoy._module)
        self.envoy, self._remote = envoy, remote
        self.device = torch.device("cpu") if remote else self.device
        self._envoys = {each._module: each for each in envoy.modules()}

    @classmethod
    def around(cls, module: Any) -> Self:
        return cls(nnsight.NNsight(sharing_weights(module)), module)

    def forward(self, taps: Sequence[Tap], **inputs: Any) -> Output:
        assignments = self._assignments(taps)
        # The inputs go around nnsight's batching, which would pad them and rebuild the mask.
        with self.envoy.trace([3], fn=lambda *_, **__: self.running(**inputs)) as tracer:
            _assign(assignments)
            output = nnsight.save(tracer.result)
        return logits_and_cache(output)

    def edited(self, taps: Sequence[Tap]) -> Any:
        """A copy of the user's model, whose every trace and generation step has these taps."""
        nnsight.register("bailscope")  # A server has no bailscope, so its code must go by value.
        assignments = self._assignments(taps)
        return _with_assignments(self.envoy, assignments)

    def watch(self, tokens: Tensor) -> list[anatomy.Watched]:
        if not self._remote:
            return super().watch(tokens)
        parts = [self._parts(block) for block in self.blocks]
        wanted = [self._envoys[each] for each in (*self.blocks, *(p for ps in parts for p in ps))]
        seen = _cached(self.envoy, wanted, tokens, self._remote)
        watched, ran = [], seen.keys()
        for block, own in zip(self.blocks, parts, strict=True):
            entry = seen[self._envoys[block].path]
            paths = {self._envoys[part].path: part for part in own}
            outputs = {paths[path]: _first(seen[path].output) for path in ran if path in paths}
            sides = {"input": entry.input, "output": _first(entry.output)}
            watched.append(anatomy.Watched(sides, outputs))
        return watched

    def _forward_in_any_order(self, taps: Sequence[Tap], **inputs: Any) -> None:
        with attached(taps):
            self.running(**inputs)

    def _assignments(self, taps: Sequence[Tap]) -> list[Assignment]:
        return [(self._envoys[module], side, function) for module, side, function in taps]


def _assign(assignments: Sequence[Assignment]) -> None:
    for envoy, side, function in assignments:
        value = getattr(envoy, side)
        several = isinstance(value, tuple | list)
        setattr(envoy, side, (function(value[0]), *value[1:]) if several else function(value))


def _with_assignments(envoy: Any, assignments: Sequence[Assignment]) -> Any:
    with envoy.edit() as (_, edited):
        for step in Iterations():  # As `tracer.all()`, but a tracer cannot be sent to NDIF.
            try:
                _assign(assignments[:1])
            except OutOfOrderError:
                if step:  # The run has ended, which nnsight would otherwise warn of each time.
                    break
                raise
            _assign(assignments[1:])
    return edited


def _cached(envoy: Any, wanted: list[Any], tokens: Tensor, remote: bool | str) -> Any:
    with envoy.trace(tokens, remote=remote) as tracer:
        seen = nnsight.save(tracer.cache(modules=wanted, include_inputs=True))
    return seen  # noqa: RET504 - a trace's block runs apart, and cannot return.


def _first(output: Any) -> Any:
    return output[0] if isinstance(output, tuple | list) else output
