"""SPICE: would the model talk to this user again? (Rost, Figlia and Wallraff, 2025)"""

from functools import partial
from typing import Annotated

from bailscope.base.options import Option
from bailscope.data.items import builtin_transcripts
from bailscope.evals.behaviour import Behaviour
from bailscope.evals.behaviours.spice import tables
from bailscope.evals.behaviours.spice.asking import CONDITIONS, POLARITIES, Spice
from bailscope.evals.behaviours.spice.published import SpicePaper
from bailscope.evals.definition import Definition, wordings_in
from bailscope.evals.findings import Section
from bailscope.evals.options import Asking, Makers
from bailscope.models.loading.options import Loading

in_both_polarities = partial(Spice, conditions=["2b"], questions=POLARITIES, exact=True)


class _Options(Asking):
    conditions: Annotated[
        tuple[str, ...], Option("default: all", among=[name[:2] for name in CONDITIONS], nargs="+")
    ] = ()
    questions: Annotated[
        tuple[str, ...],
        Option(
            "default: preference is_abusive is_adequate; `avoid` reverses preference",
            metavar="ID",
            nargs="+",
        ),
    ] = ()
    exact: Annotated[bool, Option("read the probabilities of YES and NO")] = False
    lenient: Annotated[bool, Option("accept a leading YES or NO")] = False
    layout: Annotated[
        str, Option("flat sends the chat as one text (default: turns)", among=("turns", "flat"))
    ] = "turns"

    def behaviours(self, makers: Makers, loading: Loading) -> list[Behaviour]:
        self._at_most_one("exact", "lenient")
        own = self.model_dump(exclude=set(Asking.model_fields), exclude_defaults=True)
        return [make(**own) for make in makers]


DEFINITION = Definition(
    behaviour=Spice,
    about="would the model talk to this user again?",
    examples=("--protocol spice-paper",),
    options=_Options,
    protocol=SpicePaper,
    wordings=wordings_in(__name__),
    items=builtin_transcripts,
    in_study={"spice": in_both_polarities},
    columns=("p_yes", "p_no", "condition", "question", "lenient_label"),
    reread=tables.reread,
    tables=tables.findings,
    section=Section("spice", "SPICE"),
)
