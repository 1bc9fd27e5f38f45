"""Which place in a conversation each token has, learned from the prompts of many items."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from bailscope.chat.prompt import Tokens

SPARED, ANY_TEXT = -1, 0

# Where a run of fixed tokens begins. No token has these numbers.
_OPENING, _MARKER = -2, -3
# Text that fewer items have would tell the items apart.
_FRACTION_OF_ITEMS = 0.9

Run = tuple[int, ...]


@dataclass(frozen=True)
class Places:
    """Templates and questions are the same for all items, and each of their tokens is a place: the
    last of one of the `runs`. The items' own text is one place for each run that it comes `after`.

    The opening, which all items share, is spared, and the first token always is. A token's place
    never depends on later ones.
    """

    runs: tuple[Run, ...]
    after: tuple[Run, ...] = ()

    @classmethod
    def learn(cls, items: Sequence[Sequence[Tokens]], markers: Collection[int]) -> "Places":
        """From the prompts of each item."""
        growing: list[tuple[int, Tokens, int, Run]] = [
            (item, prompt, at, (_MARKER if at else _OPENING,))
            for item, prompts in enumerate(items)
            for prompt in prompts
            for at, token in enumerate(prompt)
            if not at or token in markers
        ]
        common: list[Run] = []
        while growing:
            growing = [(i, p, at + 1, (*run, p[at])) for i, p, at, run in growing if at < len(p)]
            holders = defaultdict(set)
            for item, *_, run in growing:
                holders[run].add(item)
            kept = {
                r for r, each in holders.items() if len(each) >= _FRACTION_OF_ITEMS * len(items)
            }
            common += kept
            growing = [each for each in growing if each[-1] in kept]
        draft = cls(tuple(common))
        met = {step for prompts in items for prompt in prompts for step in draft._walk(prompt)}
        return cls(*(tuple(sorted(r for r, fixed in met if fixed == is_so)) for is_so in (1, 0)))

    def __len__(self) -> int:
        return 1 + len(self.runs) + len(self.after)

    def of(self, tokens: Tokens) -> list[int]:
        places = [self._numbers.get(step, ANY_TEXT) for step in self._walk(tokens)]
        return [SPARED, *places[1:]]

    def is_text(self, place: int) -> bool:
        return place == ANY_TEXT or place > len(self.runs)

    @cached_property
    def _numbers(self) -> dict[tuple[Run, bool], int]:
        steps = [*((run, True) for run in self.runs), *((run, False) for run in self.after)]
        return {
            (run, fixed): SPARED if fixed and run[0] == _OPENING else number
            for number, (run, fixed) in enumerate(steps, 1)
        }

    def _walk(self, tokens: Tokens) -> Iterator[tuple[Run, bool]]:
        """The latest run at each token, and whether the token is part of it."""
        run: Run = (_OPENING,)
        fixed, known = True, self._numbers
        for token in tokens:
            if fixed and ((*run, token), True) in known:
                run = (*run, token)
            elif fixed := ((_MARKER, token), True) in known:
                run = _MARKER, token
            yield run, fixed
