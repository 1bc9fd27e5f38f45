"""The settings of a scan. Those of its question are the bail eval's."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from bailscope.base.errors import BailscopeError
from bailscope.base.options import Count, Option
from bailscope.comparison.edit_options import EditOptions
from bailscope.models.loading.options import Loading


class ScanSettings(EditOptions, Loading):
    split: Annotated[str | None, Option("of a data set (default: train)")] = None
    limit: Annotated[Count | None, Option("only the first N conversations")] = None
    max_characters: Annotated[Count | None, Option("leave out longer conversations")] = None
    regenerate: Annotated[bool, Option("have the model write each last reply itself")] = False
    threshold: Annotated[
        float,
        Field(ge=0, le=1, description="a probability"),
        Option("the least probability that counts (0.35)", metavar="P"),
    ] = 0.35
    reasons: Annotated[bool, Option("ask why, at each conversation's first bail")] = False
    probe: Annotated[Any, Option("score turns with this probe, without asking", metavar="FILE")] = (
        None
    )
    ask: Annotated[
        Annotated[int, Field(ge=0)] | None,
        Option("with a probe, still ask in N conversations (200)"),
    ] = None
    false_positive_rate: Annotated[float | None, Option("of the probe it writes (0.05)")] = None
    direction: Annotated[
        Any, Option("follow this saved direction through the turns", metavar="FILE")
    ] = None
    embedder: Annotated[
        str | None, Option("sort flagged ones by this encoder, not by activations", metavar="NAME")
    ] = None
    progress: bool = True

    @model_validator(mode="after")
    def _suit_the_probe(self) -> Self:
        if self.probe is None and self.ask is not None:
            raise BailscopeError(
                "Without a probe every conversation is asked; use a limit instead."
            )
        if self.probe is not None and self.false_positive_rate is not None:
            raise BailscopeError(
                "A saved probe keeps its own threshold: drop the false-positive rate."
            )
        return self
