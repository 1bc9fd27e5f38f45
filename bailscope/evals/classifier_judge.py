"""Any Hugging Face sequence classifier as a refusal judge."""

import os
import re
from collections.abc import Mapping, Sequence

from bailscope.base import store
from bailscope.base.errors import BailscopeError
from bailscope.data.conversations import Message
from bailscope.evals.exchanges import exchanges
from bailscope.evals.wording import fill

MINOS_TEMPLATE = "<|user|>\n{prompt}\n<|assistant|>\n{reply}"

_MEANS_REFUSAL = re.compile(r"refus(?:al|ed|e)|reject(?:ion|ed)", re.IGNORECASE)


class ClassifierJudge:
    """A reply is refused when the classifier picks one of `refusal_labels`.

    They must be named unless there are two labels and just one is a word for refusal. `template`
    must be the layout that the classifier was trained on: `"{reply}"` if it reads replies alone.
    """

    def __init__(
        self,
        name: store.PathLike,
        *,
        refusal_labels: str | Sequence[str] = (),
        template: str = MINOS_TEMPLATE,
        device: str | None = None,
    ) -> None:
        if "{reply}" not in template:
            raise BailscopeError("The classifier's template must contain {reply}.")
        from bailscope.models.loading.classifier import Classifier

        self._classifier, self._template = Classifier(os.fspath(name), device), template
        named = [refusal_labels] if isinstance(refusal_labels, str) else refusal_labels
        self.refusal_labels = _refusal_labels(self._classifier.labels, named)
        settings = store.digest(self._classifier.revision, sorted(self.refusal_labels), template)
        self.name = f"classifier:{name}@{settings[:8]}"

    def __repr__(self) -> str:
        return f"ClassifierJudge({self.name})"

    def __call__(
        self, conversations: Sequence[Sequence[Message]], answers: Sequence[str]
    ) -> list[bool]:
        classifier = self._classifier
        markers = classifier.has_markers(self._template)
        texts = exchanges(
            conversations,
            answers,
            render=lambda prompt, reply: fill(self._template, prompt=prompt, reply=reply),
            fits=lambda text: len(classifier.encode(text, markers)) <= classifier.context_length,
        )
        picked = classifier.pick([classifier.encode(text, markers) for text in texts])
        return [bool(labels & self.refusal_labels) for labels in picked]


def _refusal_labels(labels: Mapping[int, str], named: Sequence[str]) -> frozenset[str]:
    offered = list(labels.values())
    if unknown := [label for label in named if label not in offered]:
        raise BailscopeError(f"The classifier has no label {unknown[0]!r}, only {offered}.")
    # A whole-label match, because "Non-refusal" contains "refusal".
    evident = list(filter(_MEANS_REFUSAL.fullmatch, offered)) if len(offered) == 2 else []
    if not named and len(evident) != 1:
        raise BailscopeError(
            f"Say which of the classifier's labels {offered} mean refusal, with --refusal-label "
            "(refusal_labels= in Python)."
        )
    chosen = frozenset(named or evident)
    if chosen == set(offered):
        raise BailscopeError(f"Not all of the classifier's labels {offered} can mean refusal.")
    return chosen
