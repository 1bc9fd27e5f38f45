"""Join a Ray cluster or start a private one, and divide its devices among workers."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass

import ray
import torch
from ray._private import node, ray_constants

from bailscope.base.errors import BailscopeError, first_line
from bailscope.base.overriding import overridden

# Despite its name, the second setting is what keeps Ray on loopback on Linux too.
_PRIVATE = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_OBJECT_STORE_BYTES = 2**30

_users: list[object] = []


def join(address: str | None) -> Callable[[], None]:
    """Gives the way to leave. A session that the user began is used as it is, and left running."""
    if ray.is_initialized() and not _users:
        return lambda: None
    if not ray.is_initialized():
        try:
            if address:
                ray.init(address, logging_level=logging.ERROR)
            else:
                _start_private()
        except (OSError, RuntimeError, ValueError) as error:
            failure = f"reach Ray at {address}" if address else "start Ray"
            raise BailscopeError(f"Cannot {failure}: {first_line(error)}") from error
    _users.append(user := object())

    def leave() -> None:
        _users.remove(user)
        if not _users:
            ray.shutdown()

    return leave


@dataclass(frozen=True)
class Allocation:
    """How many workers there are, and what each has."""

    workers: int
    threads: int
    gpus: int

    @property
    def options(self) -> dict[str, object]:
        # A sliver of a CPU keeps workers off a head that offers none, and never makes one wait.
        return {"num_cpus": 0.01, "num_gpus": self.gpus, "scheduling_strategy": "SPREAD"}


def allocate(workers: int | None, on_cpu: bool, spread: bool) -> Allocation:
    """A worker has one GPU, or if its model is `spread` an even part of a machine's."""
    nodes = [each["Resources"] for each in ray.nodes() if each["Alive"]]
    with_gpus = [] if on_cpu else [each for each in nodes if each.get("GPU")]
    nodes = with_gpus or [each for each in nodes if each.get("CPU")]
    if not nodes:
        raise BailscopeError("The Ray cluster has no machine with a CPU to give a worker.")
    gpus = int(sum(each["GPU"] for each in with_gpus))
    workers = workers or (gpus if gpus and not spread else len(nodes))
    if 0 < gpus < workers:
        raise BailscopeError(f"Each worker needs a GPU, but there are {gpus} for {workers}.")
    on_a_node = -(-workers // len(nodes))

    def even_part(resource: str) -> int:
        return max(1, int(min(each.get(resource, 0) for each in nodes)) // on_a_node)

    own_gpus = 0 if not gpus else even_part("GPU") if spread else 1
    if ray.available_resources().get("GPU", 0) < own_gpus:
        raise BailscopeError("Ray has no GPU free; other workers, perhaps a model's, hold them.")
    return Allocation(workers, even_part("CPU"), own_gpus)


def _start_private() -> None:
    class Node(node.Node):
        def start_api_server(self, **_: object) -> None:
            """With its dashboard and usage reports off, Ray would still start this process, which
            then asks each cloud's metadata address where it is."""

    with (
        overridden(os.environ, **_PRIVATE),
        overridden(vars(ray_constants), ENABLE_RAY_CLUSTER=False),
        overridden(vars(node), Node=Node),
    ):
        ray.init(
            "local",
            num_cpus=torch.get_num_threads(),
            include_dashboard=False,
            object_store_memory=_OBJECT_STORE_BYTES,
            logging_level=logging.ERROR,
        )
