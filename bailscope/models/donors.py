"""For an interchange: which tokens of a prompt take their values from which tokens of its twin."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from bailscope.chat.prompt import Prompt, Tokens, common_prefix_length
from bailscope.data.conversations import Message, turn
from bailscope.engine.rewrites import Rewrite, Twinning
from bailscope.errors import BailscopeError

Render = Callable[[Prompt, list[Message]], Prompt]
# For one twin and each continuation of it, the coordinates of its last tokens.
Coordinates = Mapping[Tokens, Float[Tensor, "token layer axis"]]


@dataclass(frozen=True)
class Gift:
    """A prompt's last `shared` tokens are those of its `donor` too. The rewrites with these
    `numbers` act from `start` up to `stop`, or to the very end."""

    donor: Prompt
    shared: int
    numbers: list[int]
    start: int
    stop: int | None


class Donors:
    """`gifts` has those of each prompt. The donors are to be projected on `axes` at `layers`."""

    def __init__(
        self, rewrites: Sequence[Rewrite], prompts: Sequence[Prompt], render: Render
    ) -> None:
        numbers, columns = defaultdict[Twinning, list[int]](list), defaultdict[int, list[int]](list)
        for number, rewrite in enumerate(rewrites):
            if rewrite.twinning:
                numbers[rewrite.twinning].append(number)
                columns[rewrite.first_layer].append(number)
        self.layers = sorted(columns)
        by_layer = [columns[layer] for layer in self.layers]
        axes = [torch.stack([rewrites[n].function.operands[0] for n in own]) for own in by_layer]
        self.axes: Float[Tensor, "layer axis d_model"] = pad_sequence(axes, True).float()
        self._cells = {n: (i, j) for i, own in enumerate(by_layer) for j, n in enumerate(own)}
        self.gifts = [
            [
                _gift(prompt, twinning, acting, render)
                for twinning, own in numbers.items()
                if (acting := [n for n in own if not prompt.amounts or prompt.amounts[n]])
            ]
            for prompt in prompts
        ]

    def levelled(
        self, prompts: Sequence[Prompt], found: Mapping[Tokens, Coordinates]
    ) -> list[Prompt]:
        """The prompts with their `levels`, from what was `found` for each donor's tokens."""

        @cache
        def values(donor: Tokens, stem: Tokens) -> list[list[list[float]]]:
            return found[donor][stem].permute(1, 2, 0).tolist()

        def levels(prompt: Prompt, gift: Gift, stem: Tokens) -> dict[int, dict[int, float]]:
            end, own = len(prompt.tokens) + len(stem), values(gift.donor.tokens, stem)
            covered = range(gift.start, end if gift.stop is None else gift.stop)
            cells = ((number, *self._cells[number]) for number in gift.numbers)
            return {n: {at: own[i][j][at - end] for at in covered} for n, i, j in cells}

        return [
            replace(
                prompt,
                levels={
                    stem: {n: each for g in gifts for n, each in levels(prompt, g, stem).items()}
                    for stem in prompt.stems or [()]
                },
            )
            for prompt, gifts in zip(prompts, self.gifts, strict=True)
        ]


def _gift(prompt: Prompt, twinning: Twinning, numbers: list[int], render: Render) -> Gift:
    swapped, last = twinning.twin_of(prompt.messages)
    donor, longer = replace(render(prompt, swapped), stems=prompt.stems), list(prompt.messages)
    # Twins may end on the same words, and those are still the request's. Its text ends where the
    # tokens stop matching those of a longer request.
    text = longer[last]["content"]
    longer[last] = turn("user", text + (" 3" if text.rstrip().endswith("7") else " 7"))
    shared = min(
        common_prefix_length(prompt.tokens[::-1], other.tokens[::-1])
        for other in (donor, render(prompt, longer))
    )
    if not shared:
        raise BailscopeError(
            "The template puts no token after the request, so none can be swapped."
        )
    start = len(prompt.tokens) - shared
    is_asked = any(each["role"] == "user" for each in prompt.messages[last + 1 :])
    question = max(start, prompt.find_user_start()) if is_asked else None
    if twinning.place == "question":
        return Gift(donor, shared, numbers if is_asked else [], question or start, None)
    return Gift(donor, shared, numbers, start, question if twinning.place == "reply" else None)
