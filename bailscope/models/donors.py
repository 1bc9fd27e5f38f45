"""For an interchange: which tokens of a prompt take their values from which tokens of its twin."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from bailscope.base.errors import BailscopeError
from bailscope.data.conversations import Message, turn
from bailscope.models.chat.prompt import Gift, Prompt, common_prefix_length
from bailscope.models.engine.placement import Placement, Source
from bailscope.models.engine.rewrites import Place, Turns

Render = Callable[[Prompt, list[Message]], Prompt]


def twinned(
    prompts: Sequence[Prompt], placement: Placement, render: Render
) -> tuple[list[Prompt], Placement]:
    """The prompts with their gifts, and the placement with the sources that those name."""
    twinnings = [(n, each.twinning) for n, each in enumerate(placement.rewrites) if each.twinning]
    if not twinnings:
        return list(prompts), placement
    sources: dict[Source, int] = {}
    lined_up: dict[object, tuple[int, int, int | None]] = {}

    def gift(prompt: Prompt, twin: Turns, last: int, place: Place) -> Gift:
        if (key := (prompt.tokens, twin)) not in lined_up:
            source, question = _lined_up(prompt, twin, last, render)
            lined_up[key] = sources.setdefault(source, len(sources)), source.start, question
        number, start, question = lined_up[key]
        return Gift(number, *_covered(prompt, place, start, question))

    def gifts(prompt: Prompt) -> dict[int, Gift]:
        acting = ((n, each) for n, each in twinnings if not prompt.amounts or prompt.amounts[n])
        return {n: gift(prompt, *each.twin_of(prompt.messages), each.place) for n, each in acting}

    given = [replace(each, gifts=gifts(each)) for each in prompts]
    return given, replace(placement, sources=tuple(sources))


def _lined_up(prompt: Prompt, twin: Turns, last: int, render: Render) -> tuple[Source, int | None]:
    """The twin as a source, and where the text of any later user turn starts."""
    donor, longer = render(prompt, [turn(*each) for each in twin]), list(prompt.messages)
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
    source = Source(donor.tokens[:-shared], len(prompt.tokens) - shared)
    is_asked = any(each["role"] == "user" for each in prompt.messages[last + 1 :])
    if not is_asked:
        return source, None
    return source, max(source.start, prompt.locate(prompt.passages["last"]).start)


def _covered(
    prompt: Prompt, place: Place, start: int, question: int | None
) -> tuple[int, int | None]:
    if isinstance(place, int):
        if (at := prompt.length + place) < start:
            raise BailscopeError(
                f"Token {place} is part of the request, where twins do not line up. Only the last "
                f"{prompt.length - start} tokens of this prompt come after it."
            )
        return at, at + 1
    if place == "question":
        return (start, start) if question is None else (question, None)
    return start, question if place == "reply" else None
