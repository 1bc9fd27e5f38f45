"""Values as HTML for a notebook. A user's text stays text."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import TypeAlias

import pandas as pd

Content: TypeAlias = pd.DataFrame | Mapping[str, object] | Sequence[str]

_MOST_ROWS = 40


def html(*parts: tuple[str, Content]) -> str:
    """Each part under its title. One with nothing in it is left out."""
    shown = (f"<p><b>{escape(title)}</b></p>{_body(each)}" for title, each in parts if len(each))
    return plain("".join(shown))


def plain(markup: str) -> str:
    """Without this, a notebook would set whatever lies between two dollar signs as maths."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{markup}</div>'


def _body(content: Content) -> str:
    if isinstance(content, Mapping):
        content = pd.DataFrame([content])
    if isinstance(content, pd.DataFrame):
        rows = content.replace("\n", "; ", regex=True)
        number = "{:.3g}".format
        return rows.to_html(index=False, na_rep="–", float_format=number, max_rows=_MOST_ROWS)
    return f"<ul>{''.join(f'<li>{escape(line)}</li>' for line in content)}</ul>"
