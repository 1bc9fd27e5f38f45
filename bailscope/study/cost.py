"""What some work costs. It is counted by doing that very work, on a stand-in for the model."""

from collections.abc import Callable
from functools import partial

from bailscope.models.engine import cpu
from bailscope.models.engine.engine import Engine
from bailscope.models.engine.placement import Placement
from bailscope.models.engine.timing import Rates, parameters_per_token
from bailscope.models.loading.footprint import Footprint
from bailscope.models.model import Model
from bailscope.models.rehearsal import Rehearsal, Work
from bailscope.report.results.estimate import Estimate, route


def count(model: Model, work: Callable[[Model], object]) -> Work:
    work(Model(stand_in := Rehearsal(model.local)))
    return stand_in.work


def seconds(model: Model, work: Work) -> float:
    """For a model that is loaded."""
    return model.local.run(partial(_seconds_on, work)) / model.local.runner.workers


def estimate(model: Model, size: Footprint, work: Work) -> Estimate:
    """For one that need not be."""
    steps = work.steps(size.room_here, size.longest_packable)
    operations = 2.0 * parameters_per_token(size.backend) * work.tokens
    with cpu.rounding(cpu.gains_by_rounding(size.backend.module)):
        taken = Rates(size.backend, size.device).seconds(work.read, steps)
    decoding = steps.total(), len(steps), route(size.longest_packable)
    return Estimate(repr(model), work.tokens, size.memory, operations, taken, *decoding)


def _seconds_on(work: Work, engine: Engine) -> float:
    steps = work.steps(engine.room(Placement()), engine.routes.longest_seated)
    return Rates(engine.network.backend, engine.network.device).seconds(work.read, steps)
