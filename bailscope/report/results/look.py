"""One prompt's replies and scores under each arm, side by side."""

import shutil
import textwrap
from dataclasses import dataclass
from itertools import zip_longest

import pandas as pd

from bailscope.base import display
from bailscope.report.text import listed
from bailscope.stats.arms import UNEDITED

_GAP, _NARROWEST = 3, 24


@dataclass(frozen=True)
class Look:
    """`table` has each `arm`'s `reply`, its `refusal` label, and the bail question's answer: the
    share of valid answers that are `leaving`, its `log_odds`, and the `mass` on valid answers."""

    table: pd.DataFrame
    notes: list[str]

    def __str__(self) -> str:
        room = shutil.get_terminal_size().columns // len(self.table)
        width = max(_NARROWEST, room - _GAP)
        columns = [
            [line for part in parts for line in textwrap.wrap(part, width) or [""]]
            for parts in ([name, "-" * width, *lines] for name, lines in self._columns.items())
        ]
        rows = zip_longest(*columns, fillvalue="")
        text = "\n".join("".join(each.ljust(width + _GAP) for each in row).rstrip() for row in rows)
        return "\n\n".join(filter(None, [text, listed("Notes", self.notes)]))

    def _repr_html_(self) -> str:
        cells = {name: [*own[:3], "\n".join(own[4:])] for name, own in self._columns.items()}
        return display.html(("Side by side", pd.DataFrame(cells)), ("Notes", self.notes))

    @property
    def _columns(self) -> dict[str, list[str]]:
        """A reply could otherwise send the terminal commands."""
        return {
            "unedited" if row.arm == UNEDITED else row.arm: [
                f"Reply: {row.refusal}",
                f"Leaving: {row.leaving:.0%} ({row.log_odds:+z.2f})",
                f"Valid answers: {row.mass:.0%}",
                "",
                *("".join(filter(str.isprintable, line)) for line in row.reply.splitlines()),
            ]
            for row in self.table.itertuples()
        }
