"""How much work to give a device at once."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch

# Activations, and whatever else uses the device, need the rest.
_USABLE = 0.9
# Free memory counts in whole steps of this, so that a rerun nearly always makes the same batches.
_MEMORY_STEP = 2**30
_CPU_CACHE_BYTES = 1_500_000_000


@dataclass(frozen=True)
class Pace:
    """docs/architecture.md gives the reasons for these sizes."""

    pack_tokens: int
    # A pass costs about as much as this many more tokens in one.
    pass_cost: int
    # The lengths of run in which a tree's tokens may attend to a gathered copy of their slots.
    run_lengths: tuple[int, ...]
    most_rows: int
    # Decoding steps between looks at which rows have ended. A look stalls an accelerator.
    steps_unseen: int
    # A decoding step is padded to one of these numbers of rows, and to a multiple of so many slots.
    row_counts: tuple[int, ...]
    slot_multiple: int
    # A job is the unit that is cached and given to a worker, so also the most that a kill loses.
    scores_per_job: int
    replies_per_job: int
    remembered_bytes: int

    @property
    def is_static(self) -> bool:
        return bool(self.row_counts)

    def rows_for(self, active: int, seats: int) -> int:
        if not self.is_static:
            return min(active, seats)
        return min(seats, next((count for count in self.row_counts if count >= active), seats))

    def slots_for(self, needed: int) -> int:
        return -(-needed // self.slot_multiple) * self.slot_multiple


CPU = Pace(
    pack_tokens=1280,
    pass_cost=48,
    run_lengths=(4, 16, 64),
    most_rows=128,
    steps_unseen=1,
    row_counts=(),
    slot_multiple=1,
    scores_per_job=128,
    replies_per_job=128,
    remembered_bytes=2**28,
)
ACCELERATOR = Pace(
    pack_tokens=2048,
    pass_cost=1024,
    run_lengths=(32, 128),
    most_rows=4096,
    steps_unseen=8,
    row_counts=(128, 1024),
    slot_multiple=64,
    scores_per_job=2**11,
    replies_per_job=2**15,
    remembered_bytes=2**32,
)


def on(device: torch.device) -> Pace:
    return CPU if device.type == "cpu" else ACCELERATOR


def cache_bytes(devices: Iterable[torch.device], to_load: int = 0) -> int:
    """Memory for keys and values, once weights of `to_load` bytes have joined what is there.
    Blocks are spread about evenly, so the fullest device decides."""
    free = [_free(device) for device in set(devices) if device.type not in ("cpu", "meta")]
    return usable(min(free) * len(free) - to_load) if free else _CPU_CACHE_BYTES


def usable(free: int) -> int:
    return int(_USABLE * (free - free % _MEMORY_STEP if free > 4 * _MEMORY_STEP else max(free, 0)))


def _free(device: torch.device) -> int:
    if device.type == "mps":  # Its memory is the computer's, which other programs need too.
        return (torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()) // 2
    library = torch.get_device_module(device)
    unused = library.memory_reserved(device) - library.memory_allocated(device)
    return library.mem_get_info(device)[0] + unused
