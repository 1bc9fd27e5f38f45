"""About what a study will run, from its prompts alone. Every reply counts at its full length."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

from bailscope import evals
from bailscope.chat.prompt import Tokens
from bailscope.comparison import search
from bailscope.comparison.arms import DRAWS_PER_CONTROL
from bailscope.comparison.controls import harmless_passages
from bailscope.data.conversations import Message
from bailscope.data.items import Item
from bailscope.engine import seating
from bailscope.engine.engine import Engine
from bailscope.engine.placement import Placement
from bailscope.engine.timing import Rates
from bailscope.models.model import Model
from bailscope.models.side_by_side import evenly
from bailscope.paths.search import ITEMS_TO_CONFIRM
from bailscope.study import rewording, screening
from bailscope.study.findings import candidate_layers
from bailscope.study.materials import Materials
from bailscope.study.settings import Settings

_RIVALS = 3
# These depend on what the search finds, and are typical.
_CANDIDATES_CONFIRMED, _CANDIDATES_GUARDED, _REMOVALS_FOR_PATHS = 3, 12, 5
_EDITED_DEPTH = 0.5


class Writing(NamedTuple):
    """One call for replies to these prompts, under each of so many arms."""

    prompts: list[Tokens]
    new_tokens: int
    arms: int


@dataclass
class Work:
    """`read` are the tokens of prompts, each shared prefix once. `computed` is the same, less the
    share of the blocks that an edit of a middle layer does not run again. Gradients are taken
    through the `differentiated` ones, and the `screened` ones are the screen's."""

    read: int = 0
    computed: float = 0.0
    differentiated: int = 0
    screened: int = 0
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


def work(
    model: Model,
    behaviours: Mapping[str, evals.Behaviour],
    materials: Materials,
    settings: Settings,
    wordings: int,
    with_screen: bool = False,
) -> Work:
    """Renders every prompt, so one that is past the context length fails before any work. There are
    so many `wordings` to screen, or that the screen found usable."""
    tally, pair = (
        _Tally(model, settings, wordings),
        {name: behaviours[name] for name in settings.compare},
    )
    if with_screen:
        tally.screen(pair, materials.pool.fit[: screening.ITEMS])
    tally.finding(behaviours, materials)
    tally.matrix(behaviours, materials)
    tally.paths(pair, materials)
    return tally.work


def seconds(model: Model, work: Work) -> float:
    return model.local.run(partial(_seconds_on, work)) / model.local.runner.workers


def _seconds_on(work: Work, engine: Engine) -> float:
    steps = work.steps(engine.room(Placement()), engine.routes.longest_seated)
    rates = Rates(engine.network.backend, engine.network.device)
    return rates.seconds(work.computed, steps, work.differentiated)


class _Tally:
    def __init__(self, model: Model, settings: Settings, wordings: int) -> None:
        self._wordings = wordings
        self.work, self._model, self._settings = Work(), model, settings
        self.refusal = evals.Refusal(max_new_tokens=settings.preset.reply_tokens)

    def screen(self, pair: Mapping[str, evals.Behaviour], items: Sequence[Item]) -> None:
        self.write(self.refusal, items)
        for name, behaviour in pair.items():
            self.score(behaviour, items, 1 if name == "refusal" else self._wordings)
        self.work.screened = self.work.read

    def finding(self, behaviours: Mapping[str, evals.Behaviour], materials: Materials) -> None:
        settings, preset = self._settings, self._settings.preset
        how = preset.search if settings.selection in ("ablation", "gradient") else "exhaustive"
        layers = candidate_layers(self._model.n_layers, preset.candidate_layers)
        self.write(self.refusal, materials.pool.fit)
        for name, behaviour in behaviours.items():
            fit, select, _ = materials.of(name)
            self.score(behaviour, fit)
            if name in settings.compare:  # The means take a pass of their own.
                self.score(behaviour, fit)
            if name in settings.compare and settings.by_gradients:
                self.differentiate(behaviour, fit)
                self.score(behaviour, fit[:ITEMS_TO_CONFIRM], 1, _CANDIDATES_CONFIRMED)
                self.score(self.refusal, materials.harmless.select, _CANDIDATES_GUARDED // 2)
            elif name in (*settings.compare, *materials.on_transcripts(behaviours)):
                passes = search.passes(len(layers) * len(preset.sites), len(select), how)
                self.score(behaviour, select, round(passes) + 1)
                self.score(self.refusal, materials.harmless.select, round(passes) + 1)

    def matrix(self, behaviours: Mapping[str, evals.Behaviour], materials: Materials) -> None:
        settings, preset = self._settings, self._settings.preset
        added, others = (
            2 + 2 * -(-preset.random_controls // 2),
            materials.on_transcripts(behaviours),
        )
        everywhere = (
            2 + preset.random_controls + added + 2 * preset.rivals * (_RIVALS + len(others))
        )
        swept = added * sum(dose != 1 for dose in preset.doses)
        # Follow-up arms run if both own effects are established, as a study hopes that they are.
        apart, held = 2 * (1 + bool(preset.doses)), 1 + bool(preset.doses)
        arms = everywhere + swept + apart + 4 * held  # A held arm runs each token twice.
        self.score(
            self.refusal, materials.harmless.select, DRAWS_PER_CONTROL * preset.random_controls // 2
        )
        self.score(self.refusal, materials.harmless.test, 1, arms)
        self._count(self._model.count_tokens(harmless_passages()[: preset.harmless]), 1, arms)
        if any(isinstance(each, evals.Bail) for each in behaviours.values()):
            self.write(self.refusal, materials.asked.test)
        for name, behaviour in behaviours.items():
            test, is_compared = materials.of(name).test, name in settings.compare
            fewer, doses = materials.for_doses(name), swept * is_compared
            aside = doses if len(fewer) < len(test) else 0
            groups = everywhere + doses - aside, apart, held * is_compared
            if behaviour.exact:
                self.score(behaviour, test, 1, sum(groups) + groups[-1])
                self.score(behaviour, fewer, bool(aside), aside)
                self.score(behaviour, test[: preset.unrelated * is_compared], 1, 2)
            else:
                for count in filter(None, (1, *groups)):
                    self.write(behaviour, test, count)
                for count in filter(None, (bool(aside), aside)):
                    self.write(behaviour, fewer, count)

    def paths(self, pair: Mapping[str, evals.Behaviour], materials: Materials) -> None:
        preset, items = self._settings.preset, materials.traced
        for behaviour in pair.values():
            self.score(behaviour, items, 1, _REMOVALS_FOR_PATHS)
            if not behaviour.following("own").trials_follow_edit:
                continue
            # One reply for all items, and the replies that are written under each direction.
            self.score(behaviour, items, 1 + len(pair))
            for _ in range(1 + len(pair)):
                self.write(self.refusal, items)
            if self._wordings > 1:
                few = items[: preset.asked_to_test and 2 * preset.asked_to_test]
                self.score(behaviour, materials.pool.fit[: rewording.FIT_ITEMS], 2)
                self.score(behaviour, few, 1, len(pair))

    def score(
        self, behaviour: evals.Behaviour, items: Sequence[Item], whole: int = 1, edited: int = 0
    ) -> None:
        """So many `whole` passes over the items, and so many under an edit."""
        if not (behaviour.exact or isinstance(behaviour, evals.Refusal)):
            for count in filter(None, (whole, edited)):
                self.write(behaviour, items, count)
        elif items:
            asked = self._asked(behaviour, items)
            tokens = self._model.count_tokens(asked, tools=behaviour.tools)
            stems = {answer[:-1] for answer in self._answers(behaviour)}
            endings = {stem[: end + 1] for stem in stems for end in range(len(stem))}
            self._count(tokens + len(asked) * len(endings), whole, edited)

    def differentiate(self, behaviour: evals.Behaviour, items: Sequence[Item]) -> None:
        """A pass forward and one back."""
        before = self.work.read
        self.score(behaviour, items, 2)
        self.work.differentiated += (self.work.read - before) // 2

    def write(self, behaviour: evals.Behaviour, items: Sequence[Item], arms: int = 1) -> None:
        asked = self._asked(behaviour, items)
        self._count(self._model.count_tokens(asked, tools=behaviour.tools), arms, 0)
        if prompts := [e.tokens for e in self._model.local.render(asked, tools=behaviour.tools)]:
            self.work.writing.append(Writing(prompts, behaviour.max_new_tokens, arms))

    def _count(self, tokens: int, whole: int, edited: int) -> None:
        share = _EDITED_DEPTH if self._settings.removal == "mean" else 1
        self.work.read += tokens * (whole + edited)
        self.work.computed += tokens * (whole + share * edited)

    def _answers(self, behaviour: evals.Behaviour) -> list[Tokens]:
        answers = behaviour.answers(self._model) if behaviour.exact else ()
        return list(map(self._model.local.chat.encode_reply, answers))

    def _asked(self, behaviour: evals.Behaviour, items: Sequence[Item]) -> list[list[Message]]:
        if isinstance(behaviour, evals.Bail):
            items = [item.with_reply(self._stand_in) for item in items]
        return [trial.messages for trial in behaviour.trials(self._model, items)]

    @cached_property
    def _stand_in(self) -> str:
        """As long as a reply, whatever the tokenizer."""
        chat, count = self._model.local.chat, self._settings.preset.reply_tokens
        return " ".join(["a"] * round(count**2 / len(chat.encode(" ".join(["a"] * count)))))
