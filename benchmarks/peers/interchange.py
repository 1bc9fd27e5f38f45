"""A study's interchanges and a patching map, beside the libraries that are made for them.

Each peer runs the unedited twins once and keeps their streams. It then runs each arm in batches of
prompts of about one length, and takes the head only at the tokens that are scored.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

import bailscope
from bailscope import data, evals, paths
from bailscope.comparison.paths import fitting, swapping, tracing
from bailscope.models.engine import scoring
from bailscope.models.engine.swap import Axes
from bailscope.models.side_by_side import Dealt
from bailscope.study.settings import Settings
from peers import hooked, plain
from peers.race import Bench, line, row

_FIT_TWINS, _MAPPED_TWINS = 4, 8
# A peer takes as long for every cell of a map, so it runs this many and its time is scaled up.
_CELLS_RUN = 6


class Trial(NamedTuple):
    """The tokens that are `edited` count back from the end, where the twins line up."""

    row: int
    stem: tuple[int, ...]
    tokens: tuple[int, ...]
    twin: tuple[int, ...] = ()
    edited: range = range(0)


def study_rows(bench: Bench) -> Iterator[str]:
    """The arms that the quick study gives its side twins and those that it gives the rest."""
    model, settings = bench.model, Settings.of(model=bench.model.name)
    twins, preset = data.twins_in(data.builtin_conversations())["request"], settings.preset
    known, count = {"request": twins[-_FIT_TWINS:]}, bench.scale
    fit = fitting.fit(settings.questions(model), settings.compare, known, preset.guard)
    design = tracing.design_for(fit, count, preset.depth_bands, preset.ranks)
    tested = twins[: 2 * count + swapping.QUICK_TWINS]
    calls = _calls(
        model,
        lambda: [
            swapping.interchanged(fit, design, "request", tested, tier)
            for tier in design.tiers("request", tested)[1:]
        ],
    )
    return _race(bench, f"A study's interchanges, {2 * count} pairs", calls, 10)


def map_rows(bench: Bench) -> Iterator[str]:
    model, twins = bench.model, data.twins_in(data.builtin_conversations())["request"]
    (prompt,) = model.local.render([twins[0].having.request])
    after = range(prompt.span("user_end", 0).stop - prompt.length, 0)
    maps = {
        "refusal, by token": (evals.Refusal(), after, _MAPPED_TWINS),
        "bail, by place": (
            evals.Bail(wording=evals.read_wording("words")),
            ("reply", "question", -1),
            2,
        ),
    }
    for name, (behaviour, places, count) in maps.items():
        own = twins[: count * bench.scale]
        calls = _calls(model, partial(paths.patching_map, model, behaviour, own, places=places))
        work = f"A patching map of {name}, {len(own)} pairs, {len(calls[0][1].edits)} cells"
        yield from _race(bench, work, calls, 20, _CELLS_RUN)


def _calls(model: bailscope.Model, work: Callable[[], object]) -> list[tuple[Any, ...]]:
    """The conversations, edit, answers and each row's answers of every reading that it makes."""
    with patch.object(model.local, "read_each", wraps=model.local.read_each) as spy:
        work()
    return [each.args[:4] for each in spy.call_args_list]


def _race(
    bench: Bench, work: str, calls: Sequence[Any], target: float, sampled: int | None = None
) -> Iterator[str]:
    model = bench.model
    ours = bench.time(lambda: [model.local.read_each(*each).logprobs for each in calls])
    for name, make in hooked.PEERS.items():
        if not find_spec(name):
            yield line(work, name, *[""] * 5, "Skipped, as it is not installed")
            continue
        runs = [_Run(model, make(model), *each, sampled) for each in calls]
        size = bench.best_batch(runs[0].unedited, runs[0].plain)
        first = bench.time(lambda: [each.unedited(each.plain, size) for each in runs])  # noqa: B023
        rest = bench.time(lambda: [each.edited(size) for each in runs])  # noqa: B023
        theirs = replace(rest, seconds=first.seconds + rest.seconds / runs[0].share_run)
        found, expected = (torch.cat([e.flatten() for e in side.result]) for side in (ours, theirs))
        agreement = bench.largest_gap(found[expected.isfinite()], expected[expected.isfinite()])
        yield row(work, f"{name}, batch {size}", theirs, ours, target, agreement)


class _Run:
    """One reading, on a peer."""

    def __init__(
        self,
        model: bailscope.Model,
        peer: hooked.Peer,
        conversations: Sequence[Any],
        dealt: Dealt,
        answers: Sequence[str],
        wanted: Sequence[Sequence[str]],
        sampled: int | None,
    ) -> None:
        self._model, self._peer = model, peer
        self._answers = [model.local.chat.encode_reply(each) for each in answers]
        prompts, placement = model.local._under(dealt, model.local.render(conversations))
        self._arms, self.plain = defaultdict[int, list[Trial]](list), list[Trial]()
        for number, (prompt, own) in enumerate(zip(prompts, wanted, strict=True)):
            for stem in scoring.stems_of([self._answers[answers.index(each)] for each in own]):
                trial = Trial(number, stem, tokens := prompt.tokens + stem)
                for arm, gift in prompt.gifts.items():
                    opening, start = placement.sources[gift.source]
                    edited = range(-len(tokens), 0)[gift.start : gift.stop]
                    self._arms[arm].append(Trial(*trial[:3], opening + tokens[start:], edited))
                self.plain += [trial] * (not prompt.gifts)
        self._axes: list[Axes] = [each.function.arms[0] for each in placement.rewrites]
        self._run = list(self._arms)[:: len(self._arms) // (sampled or len(self._arms))]
        self.share_run = len(self._run) / len(self._arms)
        self._streams: dict[tuple[int, ...], dict[int, Tensor]] = {}
        self._logprobs = torch.full((len(prompts), len(answers)), torch.nan)

    def unedited(self, trials: Sequence[Trial], size: int) -> None:
        layers = sorted({layer for each in self._axes for layer in each})
        for own, inputs in self._batches(trials, size):
            logits, streams = self._peer.capture(inputs, layers)
            self._score(own, logits)
            for at, trial in enumerate(own):
                self._streams[trial.tokens] = {n: each[at] for n, each in streams.items()}

    def edited(self, size: int) -> Float[Tensor, "row answer"]:
        for arm in self._run:
            for own, inputs in self._batches(self._arms[arm], size):
                tail, like = -min(each.edited.start for each in own), inputs["input_ids"]
                covered = torch.tensor([[at in e.edited for at in range(-tail, 0)] for e in own])
                covered, edits = covered.to(like.device)[..., None], {}
                for layer, axes in self._axes[arm].items():
                    tails = [self._streams[each.twin][layer][-tail:] for each in own]
                    twins = pad_sequence(tails, batch_first=True, padding_side="left")
                    edits[layer] = partial(_swapped, twins, covered, _like(axes, twins))
                self._score(own, self._peer.edit(inputs, edits))
        return self._logprobs

    def _batches(
        self, trials: Sequence[Trial], size: int
    ) -> Iterator[tuple[Sequence[Trial], Mapping[str, Any]]]:
        ordered = sorted(trials, key=lambda each: len(each.tokens))
        for alike in _by_length(ordered):
            made = plain.batches(self._model, [list(each.tokens) for each in alike], size)
            for start, inputs in zip(range(0, len(alike), size), made, strict=True):
                own = alike[start : start + size]
                kept = 1 + max(len(each.stem) for each in own)
                yield own, {**inputs, "logits_to_keep": kept, "use_cache": False}

    def _score(self, trials: Sequence[Trial], logits: Float[Tensor, "trial token vocab"]) -> None:
        scored = sorted({token for answer in self._answers for token in answer})
        found = logits.float().log_softmax(-1)[..., scored].tolist()
        for trial, steps in zip(trials, found, strict=True):
            for column, answer in enumerate(self._answers):
                if answer[:-1] == trial.stem:
                    pairs = zip(steps[-len(answer) :], answer, strict=True)
                    self._logprobs[trial.row, column] = sum(e[scored.index(t)] for e, t in pairs)


def _by_length(ordered: Sequence[Trial]) -> Iterator[Sequence[Trial]]:
    """A request alone is not padded to the length of one with a question."""
    start = 0
    for end in range(1, len(ordered) + 1):
        if end == len(ordered) or len(ordered[end].tokens) > 1.5 * len(ordered[start].tokens):
            yield ordered[start:end]
            start = end


def _like(axes: Tensor | None, other: Tensor) -> Tensor | None:
    return axes if axes is None else axes.to(other)


def _swapped(twins: Tensor, covered: Tensor, axes: Tensor | None, stream: Tensor) -> Tensor:
    tail = stream[:, -twins.shape[1] :]
    gap = (twins - tail) * covered
    tail += gap if axes is None else gap @ axes.T @ axes
    return stream
