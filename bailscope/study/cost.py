"""About what a study will run, from its prompts alone. Every reply counts at its full length."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from bailscope import evals
from bailscope.comparison.controls import harmless_passages
from bailscope.comparison.paths import fitting, replies
from bailscope.comparison.paths.questions import Ask
from bailscope.comparison.paths.swapping import Arm, Design
from bailscope.data.items import Item
from bailscope.models.chat.prompt import Tokens
from bailscope.models.engine import seating
from bailscope.models.engine.engine import Engine
from bailscope.models.engine.placement import Placement
from bailscope.models.engine.timing import Rates
from bailscope.models.model import Model
from bailscope.models.side_by_side import evenly
from bailscope.study import editing
from bailscope.study.chosen_items import TwinMaterials
from bailscope.study.settings import Settings

_TWINS_COUNTED = 4
# For the judge, the statistics and the report's figures.
_OTHER_SECONDS = 30


class Writing(NamedTuple):
    """One call for replies to these prompts, under each of so many arms."""

    prompts: list[Tokens]
    new_tokens: int
    arms: int


@dataclass
class Work:
    """`read` are the tokens of prompts, each shared prefix once."""

    read: int = 0
    writing: list[Writing] = field(default_factory=list)

    @property
    def tokens(self) -> int:
        return self.read + sum(e.arms * len(e.prompts) * (e.new_tokens - 1) for e in self.writing)

    def steps(self, room: seating.Room, longest_seated: int) -> Counter[tuple[int, int]]:
        """The steps of decoding, by their rows and slots."""
        steps, job = Counter[tuple[int, int]](), room.pace.replies_per_job
        for prompts, new, arms in self.writing:
            for count, times in Counter(map(len, evenly(range(arms), job // len(prompts)))).items():
                rows = [(arm, *tokens[1:]) for tokens in prompts for arm in range(count)]
                for start in range(0, len(rows), job):
                    own = dict(enumerate(rows[start : start + job]))
                    for shape, taken in seating.steps(own, new, room, longest_seated):
                        steps[shape] += times * taken
        return steps


def work(model: Model, settings: Settings, chosen: TwinMaterials) -> Work:
    """It is not yet known what moves what, so the first cause is taken to move every behaviour,
    and the others all but the first of the pair."""
    preset, questions, total = settings.preset, settings.questions(model), Work()
    main, pair = next(iter(chosen.test)), settings.compare
    sizes = preset.side_twins, preset.depth_bands, preset.ranks
    design = Design(questions, pair, [main], lambda n, cause: cause == main or n != pair[0], *sizes)

    def tokens(asks: Sequence[Ask]) -> int:
        return model.count_tokens([each.trial.messages for each in asks])

    def write(items: Sequence[Item], count: int, arms: int = 1) -> None:
        total.read += arms * model.count_tokens(requests := [item.request for item in items])
        total.writing.append(Writing([e.tokens for e in model.local.render(requests)], count, arms))

    fitted = fitting.with_orders(questions, chosen.fit)
    for cause, count in fitting.at_first(fitted).items():
        total.read += sum(map(tokens, fitting.batches(questions, cause, fitted[cause][:count])))
    for cause, twins in chosen.test.items():
        for tier, numbers in design.tiers(cause, twins):
            arms, some = defaultdict[Arm, list[Ask]](list), numbers[:_TWINS_COUNTED]
            for arm, ask in (each for n in some for each in design.asks(cause, twins[n], n, tier)):
                arms[arm].append(ask)
            # All the arms share one pass over the requests.
            shared = model.count_tokens([item.request for n in some for item in twins[n]])
            edited = sum(map(tokens, arms.values())) - (len(arms) - 1) * max(
                0, shared - 8 * len(some)
            )
            total.read += edited * len(numbers) // max(1, len(some))

    few, reply = design.replying(chosen.test[main]), " a" * preset.reply_tokens
    items = [item for each in few for item in each]
    texts = {item.id: f"{number}{reply}" for number, item in enumerate(items)}
    total.read += tokens(list(replies.swapped(questions, main, few, texts)))
    write(items, 2 * preset.reply_tokens)
    write(items, preset.reply_tokens, 3 * ("refusal" in questions.names))

    edits = 4 + 3 * preset.random_controls
    for behaviour, own in editing.asked(model, settings, chosen.test[main], texts)[0].values():
        if behaviour.exact:
            asked = [trial.messages for trial in behaviour.trials(model, own)]
            total.read += (1 + edits) * model.count_tokens(asked)
        else:
            variants = (
                1 if isinstance(behaviour, evals.Refusal) else len(behaviour.trials(model, own[:1]))
            )
            for count in 1, edits:
                write(own * variants, behaviour.max_new_tokens, count)
    passages = harmless_passages()[: preset.harmless]
    total.read += (1 + edits) * model.count_tokens(
        [*(e.request for e in chosen.harmless), *passages]
    )
    total.writing = [each for each in total.writing if each.arms]
    return total


def seconds(model: Model, work: Work) -> float:
    return model.local.run(partial(_seconds_on, work)) / model.local.runner.workers


def spoken(seconds: float) -> str:
    """With the work beside the model's own."""
    minutes = round((seconds + _OTHER_SECONDS) / 60)
    return f"about {minutes:,} minutes" if minutes > 1 else "about a minute"


def _seconds_on(work: Work, engine: Engine) -> float:
    steps = work.steps(engine.room(Placement()), engine.routes.longest_seated)
    return Rates(engine.network.backend, engine.network.device).seconds(work.read, steps)
