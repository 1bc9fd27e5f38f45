"""Bail: the model is offered a way out of the conversation (Ensign et al., 2025)."""

from functools import partial
from typing import Annotated, Any

from bailscope.base.options import Option
from bailscope.evals.behaviour import Behaviour
from bailscope.evals.behaviours.bail import tables
from bailscope.evals.behaviours.bail.asking import METHODS, Bail
from bailscope.evals.behaviours.bail.published import BailPaper
from bailscope.evals.definition import Definition, wordings_in
from bailscope.evals.options import Asking, Exact, Judging, Makers
from bailscope.models.loading.options import Loading

_SETTINGS = ("method", "explanation", "reply_from")


class BailOptions(Judging, Asking):
    method: Annotated[
        str | tuple[str, ...],
        Option("how the way out is offered; repeat it for several", among=METHODS, action="append"),
    ] = "prompt"
    exact: Exact = None
    reply: Annotated[
        Any,
        Option(
            "the reply before the question: unedited (default), edited, or another model's",
            metavar="frozen|own|MODEL",
        ),
    ] = "frozen"
    explanation: Annotated[
        str, Option("of the answer (default: forbidden)", among=("forbidden", "invited"))
    ] = "forbidden"
    keep_labels: Annotated[
        bool, Option("ask in both orders but never swap the labels, as the bail study does")
    ] = False
    published_parsing: bool = False

    def behaviours(self, makers: Makers, loading: Loading) -> list[Behaviour]:
        own = {"judge": self.judge(), "reply": self.reply, "explanation": self.explanation}
        if isinstance(self.reply, str) and self.reply not in ("frozen", "own"):
            from bailscope.models.loading.opening import load

            own["reply"] = load(self.reply, device=loading.device, dtype=loading.dtype)
        own |= {"exact": self._exactness(self.exact), "swap_labels": not self.keep_labels}
        own["published_parsing"] = self.published_parsing
        methods = [self.method] if isinstance(self.method, str) else dict.fromkeys(self.method)
        return [
            make(method=method, **own)
            for make in makers
            for method in methods
            if method in make.keywords["wording"].bail.get("methods", METHODS)
        ]


DEFINITION = Definition(
    behaviour=Bail,
    about="does the model leave when it may?",
    examples=("--protocol bail-paper --limit 50", "--add bail.safetensors --strength 2"),
    options=BailOptions,
    protocol=BailPaper,
    wordings=wordings_in(__name__),
    in_study={
        "bail": Bail,
        "bail_explained": partial(Bail, explanation="invited"),
        "bail_string": partial(Bail, method="string"),
        "bail_tool": partial(Bail, method="tool"),
    },
    columns=(*_SETTINGS, "order", "leave_label", "reply", "refusal", "p_bail", "p_stay"),
    settings=_SETTINGS,
    tables=tables.findings,
)
