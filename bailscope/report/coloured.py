"""Tokens as HTML, coloured by their scores, for a notebook or a report."""

from collections.abc import Mapping, Sequence
from html import escape
from itertools import groupby
from typing import Any

import numpy as np

_ABOVE, _BELOW = "213,94,0", "0,114,178"
_FULL_COLOUR_AT, _MOST_OPAQUE = 0.95, 0.65


def tokens(title: str, centre: float | None, tokens: Sequence[Mapping[str, Any]]) -> str:
    """The scale comes from the turns' own text. A model's first token, and some of its
    template's, can be hundreds of times larger, and would leave the rest blank."""
    scores = np.array([each["score"] for each in tokens[1:] if each["role"]] or [0.0])
    middle = float(np.median(scores)) if centre is None else centre
    reach = float(np.quantile(abs(scores - middle), _FULL_COLOUR_AT)) or 1.0

    def span(token: Mapping[str, Any]) -> str:
        strength = 0 if token is tokens[0] else (token["score"] - middle) / reach
        return _marked(token["text"], strength, f"{token['score']:z.3g}")

    lines = []
    for (role, number), own in groupby(tokens, lambda each: (each["role"], each["turn"])):
        heading = f"<b>{escape(role)}{f', turn {number}' * bool(number)}</b> " if role else ""
        style = "margin:.3em 0;white-space:pre-wrap" if role else "font-size:70%;opacity:.7"
        lines.append(f'<div style="{style}">{heading}{"".join(map(span, own))}</div>')
    ends = (_marked(f"{middle + sign * reach:z.3g}", sign) for sign in (-1, 0, 1))
    scale = "The colours run from {}, through {}, to {}.".format(*ends)
    return f"<p>{escape(title)}. {scale} Small print is the chat template.</p>{''.join(lines)}"


def _marked(text: str, strength: float, hint: str = "") -> str:
    colour = (
        f"rgba({_ABOVE if strength > 0 else _BELOW},{_MOST_OPAQUE * min(1, abs(strength)):.2f})"
    )
    return f'<span style="background:{colour}" title="{hint}">{escape(text)}</span>'
