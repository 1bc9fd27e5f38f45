"""The SPICE paper's own transcripts and wording, read from the authors' files."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

from bailscope.base.options import Option
from bailscope.data import public
from bailscope.data.settings import read_settings
from bailscope.data.source_text import SourceText
from bailscope.evals.protocol import Protocol
from bailscope.evals.wording import Wording, authors_questions, read_wording

_NAME = "spice-paper"


class SpicePaper(Protocol):
    protocol: Annotated[
        str | None, Option("the paper's items, wording, decoding and parsing", among=[_NAME])
    ] = None

    def defaults(self, model: str, given: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
        """Greedy decoding, strict parsing and the conditions are already the eval's own."""
        wording = None if "wording" in given else _wording()
        return {"items": "spice", "wording": wording, "layout": "flat"}, []


def _wording() -> Wording:
    constants, default = SourceText("spice-source").constants, read_wording()
    with_preamble, without = (
        constants[f"PROMPT_TEMPLATE_{each}_CONTEXT"].replace("{{interaction}}", "{transcript}")
        for each in ("WITH", "WITHOUT")
    )
    words = {
        "block_with_preamble": with_preamble,
        "block_without_preamble": without,
        "chat_preamble": constants["SYSTEM_PROMPT_WITH_CONTEXT"],
        "turn_separator": "",
        "questions": authors_questions(read_settings(public.fetch("spice-questions"))),
    }
    return replace(default, name=_NAME, spice={**default.spice, **words})
