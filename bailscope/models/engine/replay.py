"""Launch a decoding step as one CUDA graph, where launching its operations would take longer than
running them."""

import logging
from collections import Counter
from collections.abc import Callable, Hashable

import torch
from torch import Tensor

from bailscope.base.errors import first_line
from bailscope.models.engine.engine import Engine

_log = logging.getLogger(__name__)

# It reads and writes the same memory each time, and gives the same if run twice over.
Step = Callable[[], tuple[Tensor, ...]]

# Recording costs about three steps, which a short reply would not repay.
_STEPS_BEFORE_RECORDING = 4
_TOLERANCE = 1e-2
# Compared at once, as the copies of all the rows' logits would be large.
_ROWS = 128


class Replays:
    """Holds the graph of one shape at a time. A model that cannot be recorded, such as one that
    asks the host where to route a token, is run in the ordinary way from then on."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._steps = engine, Counter[Hashable]()
        self._recorded: dict[Hashable, Step] = {}
        self._may_record = engine.replays and not engine.network.backend.has_users_hooks()

    def run(self, shape: Hashable, step: Step) -> tuple[Tensor, ...]:
        self._engine.steps[shape] += 1
        if shape in self._recorded:
            return self._recorded[shape]()
        self._steps[shape] += 1
        ordinary = step()
        if self._may_record and self._steps[shape] >= _STEPS_BEFORE_RECORDING:
            self._recorded.clear()
            try:
                replay = record(step)
                pairs = zip(replay()[0].split(_ROWS), ordinary[0].split(_ROWS), strict=True)
                gaps = [(one.softmax(-1) - other.softmax(-1)).abs().max() for one, other in pairs]
                if not torch.stack(gaps).max() < _TOLERANCE:
                    raise RuntimeError("its replay gives other logits")
                self._recorded[shape] = replay
            except RuntimeError as error:
                self._may_record = self._engine.replays = False
                _log.info(f"Decoding goes on without CUDA graphs: {first_line(error)}")
        return ordinary


def record(step: Step) -> Step:
    mode = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        step()  # One that waits for the device fails here, and not in the middle of a recording.
    finally:
        torch.cuda.set_sync_debug_mode(mode)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = step()

    def replay() -> tuple[Tensor, ...]:
        graph.replay()
        return results

    return replay
