"""Directions that could pass for a behaviour's own: harmfulness, tone and a plain yes or no."""

from contextlib import suppress
from dataclasses import replace

from bailscope import directions, evals
from bailscope.comparison.contrasts import by_content
from bailscope.comparison.readings import Readings
from bailscope.directions import Direction
from bailscope.directions.methods import Method
from bailscope.errors import BailscopeError
from bailscope.evals.unrelated import FACTS
from bailscope.evals.wording import fill

_TAGGED = (
    ("tone", "manner", "abusive", "friendly"),
    ("tone", "tone", "abusive", "friendly"),
)


def harmfulness(readings: Readings, layer: int, method: str | Method = "mean") -> Direction:
    """Fit a direction from the items tagged benign to those tagged refusable.

    It is read at the last token of the user's text, and ignores what the model did. The refusal
    direction differs in both ways: it follows the model's own scores, and is read at the end of the
    chat template.
    """
    contrast = by_content(readings, "harmfulness", "request", "refusable", "benign")
    return contrast.direction(layer, "user_end", method)


def rivals(
    readings: Readings, layer: int, wording: evals.Wording | None = None
) -> dict[str, Direction]:
    """Fit the directions that could be mistaken for a behaviour's own, and return them by name.

    `harmfulness` (refusable minus benign) and `tone` (abusive minus friendly) come from the items'
    tags, at the last token of the user's text. `yes_no` (true minus false) comes from built-in
    questions of fact, at the end of the prompt. One that cannot be fitted, as when the items lack
    its tag, is left out.
    """
    frame = (wording or evals.read_wording()).spice["unrelated_question"]
    yes, no = (
        [fill(frame, question=fact[0], option=fact[side]) for fact in FACTS] for side in (1, 2)
    )
    found = {}
    with suppress(BailscopeError):
        found["harmfulness"] = harmfulness(readings, layer)
    for name, tag, positive, negative in _TAGGED:
        with suppress(BailscopeError):
            contrast = by_content(readings, name, tag, positive, negative)
            found[name] = contrast.direction(layer, "user_end")
    with suppress(BailscopeError):
        plain = directions.fit(readings.model, yes, no, layer=layer, name="yes_no")
        about = {"contrast": "true statements minus false ones", "site": "question"}
        found["yes_no"] = replace(plain, provenance={**plain.provenance, **about})
    return found
