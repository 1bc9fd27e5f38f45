"""Timing, peak memory, the best batch size, and the table's rows."""

import ctypes
import gc
import re
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

import bailscope
from bailscope import data

HEADER = (
    "| Work | Beside | Its time | bailscope | Ratio | Target | Extra memory, its and ours "
    "| Agreement |\n|---|---|--:|--:|--:|--:|--:|---|"
)
ACCELERATOR_SCALE = 4
_CPU_BATCHES, _GPU_BATCHES = (4, 8, 16, 32), (32, 64, 128, 256)
_TOLERANCE = {torch.float32: 1e-4, torch.bfloat16: 0.1}
_NATS = {torch.float32: 1e-4, torch.bfloat16: 0.5}


@dataclass(frozen=True)
class Timed:
    result: Any
    seconds: float
    megabytes: float


@dataclass(frozen=True)
class Bench:
    model: bailscope.Model
    folder: Path | None
    repeats: int
    # An accelerator needs so many times the prompts to keep it busy.
    scale: int = 1

    @property
    def layer(self) -> int:
        """Where directions are usually found."""
        return round(0.6 * self.model.n_layers)

    def requests(self, count: int, start: int = 0) -> list[list[data.Item]]:
        """So many refusable requests, and as many benign ones."""
        count *= self.scale
        if self.folder:
            kinds = ("harmful", "harmless")
            sides = [data.read_items(self.folder / f"refusal_splits/{k}_train.json") for k in kinds]
        else:
            items, kinds = data.builtin_conversations(), ("refusable", "benign")
            sides = [[each for each in items if each.tags["request"] == k] for k in kinds]
        return [side[start : start + count] for side in sides]

    def time(self, work: Callable[[], Any]) -> Timed:
        runs = [_once(work) for _ in range(self.repeats)]
        seconds = statistics.median(each.seconds for each in runs)
        return Timed(runs[0].result, seconds, max(each.megabytes for each in runs))

    def best_batch(
        self, work: Callable[[Any, int], Any], rows: Sequence[Any], sizes: Sequence[int] = ()
    ) -> int:
        """Tried on an even sample of the rows, as large as the largest batch."""
        sizes = sizes or (_CPU_BATCHES if self.model.module.device.type == "cpu" else _GPU_BATCHES)
        sample = rows[:: max(1, len(rows) // max(sizes))][: max(sizes)]
        work(sample[:2], 2)
        usable = [size for size in sizes if size <= len(sample)] or [len(sample)]
        return min(usable, key=lambda size: _once(partial(work, sample, size)).seconds)

    def agreement(self, ours: torch.Tensor, theirs: torch.Tensor) -> str:
        error = float(((ours - theirs).norm(dim=-1) / theirs.norm(dim=-1)).max())
        require(error < _TOLERANCE[self.model.module.dtype], f"a relative error of {error:.1e}")
        return f"To {error:.0e}"

    def largest_gap(self, ours: torch.Tensor, theirs: torch.Tensor) -> str:
        """Between log-probabilities, in nats."""
        gap = float((ours - theirs).abs().max())
        require(gap < _NATS[self.model.module.dtype], f"a gap of {gap:.1e}")
        return f"To {gap:.0e}"


def require(agree: bool, how: str) -> None:
    if not agree:
        raise SystemExit(f"bailscope and its peer disagree: {how}.")


def row(work: str, peer: str, theirs: Timed, ours: Timed, target: float, agreement: str) -> str:
    times = (f"{each.seconds:,.{3 if each.seconds < 1 else 1}f} s" for each in (theirs, ours))
    memory = f"{theirs.megabytes:,.0f} and {ours.megabytes:,.0f} MB"
    ratio = f"{theirs.seconds / ours.seconds:,.3g}"
    seconds = {"peer_seconds": theirs.seconds, "seconds": ours.seconds}
    return line(work, peer, *times, ratio, f"{target:g}", memory, agreement, **seconds)


class Line(str):
    """A row of the table, and its unrounded `figures`."""

    figures: dict[str, object]


def line(*cells: str, **figures: float) -> Line:
    made = Line(f"| {' | '.join(cells)} |")
    made.figures = {"work": cells[0], "beside": cells[1], "agreement": cells[-1], **figures}
    return made


def _once(work: Callable[[], Any]) -> Timed:
    """Every piece of work ends with its result on the host, so a GPU has finished by then."""
    before, start = _reset_peak(), time.perf_counter()
    result = work()
    return Timed(result, time.perf_counter() - start, (_peak() - before) / 1e6)


def _reset_peak() -> float:
    gc.collect()
    if torch.cuda.is_available():
        torch.cuda.reset_peak_memory_stats()
    elif sys.platform == "linux":
        ctypes.CDLL(None).malloc_trim(0)  # Or one contender would reuse what another had freed.
        Path("/proc/self/clear_refs").write_text("5")
    return _peak()


def _peak() -> float:
    if torch.cuda.is_available():
        return torch.cuda.max_memory_allocated()
    if sys.platform != "linux":
        return float("nan")
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
