"""Where a model's passes run: here in this process, or on workers."""

import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeVar

import torch

from bailscope.base import store
from bailscope.base.errors import BailscopeError
from bailscope.base.overriding import overridden
from bailscope.models.engine import cpu, heap, pace, routing, weights
from bailscope.models.engine.backends import Backend
from bailscope.models.engine.engine import Engine
from bailscope.models.engine.network import Network
from bailscope.models.engine.pace import Pace

Given = TypeVar("Given")
Done = TypeVar("Done")

# Only these have no part in a pass, so code that moves or is new counts toward a cache's key.
AFTER_THE_ENGINE = "cli", "study", "comparison", "report", "evals", "stats"


@dataclass(frozen=True)
class Outline:
    """What there is to know about a model without running it."""

    name: str
    n_layers: int
    d_model: int
    context_length: int | None
    stop_tokens: tuple[int, ...]
    commit: str | None
    place: str
    backend: str
    pace: Pace
    experts: tuple[int, ...] = ()
    experts_per_token: int | None = None

    @classmethod
    def of(cls, backend: Backend, commit: str | None, name: str | None = None) -> Self:
        module, config = backend.module, backend.module.config.get_text_config()
        stops = getattr(getattr(module, "generation_config", None), "eos_token_id", None)
        devices = dict.fromkeys(getattr(module, "hf_device_map", {"": backend.device}).values())
        return cls(
            name=name or module.name_or_path or type(module).__name__,
            n_layers=len(backend.blocks),
            d_model=int(config.hidden_size),
            context_length=getattr(config, "max_position_embeddings", None),
            stop_tokens=(stops,) if isinstance(stops, int) else tuple(stops or ()),
            commit=commit,
            place=f"{module.dtype} on {', '.join(map(str, devices))}",
            backend=backend.name,
            pace=pace.on(backend.device),
            experts=routing.counts(backend),
            experts_per_token=routing.per_token(backend),
        )


class Runner:
    """This one has no weights, which serves a model that only renders and counts prompts."""

    workers = 1

    def __init__(self, outline: Outline) -> None:
        self.outline = outline

    @cached_property
    def fingerprint(self) -> str:
        return "weightless"

    def run(self, job: Callable[[Engine], Done]) -> Done:
        raise BailscopeError(
            f"This needs the weights of {self.outline.name}, so it cannot be counted."
        )

    def map(self, function: Callable[[Given], Done], things: Iterable[Given]) -> Iterator[Done]:
        """Results in order. Calls that `function` makes to `run` may overlap."""
        return map(function, things)

    def counting(self, on_tokens: Callable[[int], object]) -> AbstractContextManager[None]:
        """A context in which `on_tokens` is told of the tokens that are run."""
        return nullcontext()

    def close(self) -> None:
        """Weights in this process go when nothing refers to them."""


class InProcess(Runner):
    def __init__(
        self,
        backend: Backend,
        commit: str | None = None,
        owns_weights: bool = False,
        name: str | None = None,
    ) -> None:
        self.engine = Engine(Network(backend), owns_weights)
        super().__init__(Outline.of(backend, commit, name))

    @cached_property
    def fingerprint(self) -> str:
        return self.run(fingerprint)

    def run(self, job: Callable[[Engine], Done]) -> Done:
        network = self.engine.network
        memory = heap.reusing() if network.device.type == "cpu" else nullcontext()
        with network.backend.inference(), memory:
            return job(self.engine)

    def counting(self, on_tokens: Callable[[int], object]) -> AbstractContextManager[None]:
        return overridden(vars(self.engine), on_tokens=on_tokens)


def fingerprint(engine: Engine) -> str:
    return weights.fingerprint(engine.network.backend)


def build(engine: Engine) -> str:
    """The weights, their settings, and the code that runs them."""
    network = engine.network
    settings = network.module.config.to_json_string(), str(network.dtype), network.backend.name
    code = store.digest_sources(but=AFTER_THE_ENGINE), torch.__version__.partition("+")[0]
    return store.digest(fingerprint(engine), weights.checksum(network.backend), settings, code)


def identity(engine: Engine) -> str:
    """All that decides the outputs. The logits notice an adapter that changes no weight."""
    backend = engine.network.backend
    if backend.has_users_hooks():  # They could do anything, on any prompt.
        return uuid.uuid4().hex
    logits, _ = backend.forward([], input_ids=engine.indices([3, 4])[None])
    rounded = [f"{logit:.2f}" for logit in logits[0, -1, :8].tolist()]
    return store.digest(build(engine), backend.device.type, rounded)


def gains_by_rounding(engine: Engine) -> bool:
    return cpu.gains_by_rounding(engine.network.module)


def rounding_step(engine: Engine) -> float:
    return torch.finfo(engine.network.dtype).eps


def rounded(is_on: bool, job: Callable[[Engine], Done], engine: Engine) -> Done:
    with cpu.rounding(is_on):
        return job(engine)
