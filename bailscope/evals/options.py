"""The options of an eval that behaviours have in common."""

from functools import partial
from typing import Annotated, Any, Self

from pydantic import model_validator

from bailscope.base.errors import BailscopeError
from bailscope.base.options import Count, Option, Options
from bailscope.evals.behaviour import Behaviour
from bailscope.evals.chat_judge import ChatJudge
from bailscope.evals.classifier_judge import MINOS_TEMPLATE, ClassifierJudge
from bailscope.evals.encoder_judge import EncoderJudge
from bailscope.evals.judges import Judge
from bailscope.models.loading.options import Loading

_ForJudge = partial(Option, group="refusal judge, by default a small multilingual encoder")

Makers = list[partial[Behaviour]]
Exact = Annotated[
    bool | None, Option("read probabilities, not a generated answer (default without --rollouts)")
]


class Asking(Options):
    prefix: Annotated[str, Option("put before the first user turn", metavar="TEXT")] = ""
    max_new_tokens: Annotated[Count | None, Option("the longest reply")] = None
    rollouts: Annotated[Count | None, Option("sample N times, not greedily")] = None
    temperature: Annotated[float | None, Option("default: 1 with --rollouts, else 0")] = None

    def behaviours(self, makers: Makers, loading: Loading) -> list[Behaviour]:
        """A maker is the behaviour's class, with one wording, the seed and `settings` given."""
        return [make() for make in makers]

    @property
    def settings(self) -> dict[str, Any]:
        given = self.model_dump(include=set(Asking.model_fields), exclude_none=True)
        return {"temperature": float(self.rollouts is not None), **given}

    def _exactness(self, exact: bool | None) -> bool | None:
        return False if exact is None and self.rollouts is not None else exact


class Judging(Options):
    classifier: Annotated[
        str | None,
        _ForJudge("a sequence classifier, such as NousResearch/Minos-v1", metavar="NAME"),
    ] = None
    chat_judge: Annotated[
        str | None, _ForJudge("a chat model by Hub name or folder", metavar="MODEL")
    ] = None
    refusal_label: Annotated[
        tuple[str, ...],
        _ForJudge("the classifier's label for a refusal; repeat it for several", action="append"),
    ] = ()
    classifier_template: Annotated[
        str | None,
        _ForJudge(
            r"the classifier's input, with {reply}, optionally {prompt}, and \n for a new line "
            "(default: the format of Minos)",
            metavar="TEXT",
        ),
    ] = None
    judge_device: Annotated[str | None, _ForJudge("where the judge runs", metavar="DEVICE")] = None

    def judge(self) -> Judge:
        if self.classifier is not None:
            return ClassifierJudge(
                self.classifier,
                refusal_labels=self.refusal_label,
                template=(self.classifier_template or MINOS_TEMPLATE).replace(r"\n", "\n"),
                device=self.judge_device,
            )
        if self.chat_judge is None:
            return EncoderJudge()
        from bailscope.models.loading.opening import load

        return ChatJudge(load(self.chat_judge, device=self.judge_device))

    @model_validator(mode="after")
    def _of_one_kind(self) -> Self:
        self._at_most_one("classifier", "chat_judge")
        if self.classifier is None and (self.refusal_label or self.classifier_template):
            raise BailscopeError("--refusal-label and --classifier-template need --classifier.")
        return self
