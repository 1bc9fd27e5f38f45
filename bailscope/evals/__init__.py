"""Refusal, bail, SPICE and task preference, each runnable under any edit."""

from bailscope.evals.bail import Bail
from bailscope.evals.behaviour import Behaviour, Trial, observed, weighed
from bailscope.evals.chat_judge import ChatJudge
from bailscope.evals.classifier_judge import ClassifierJudge
from bailscope.evals.judges import Judge, PhraseJudge
from bailscope.evals.measuring import run
from bailscope.evals.preference import Preference, rank_tasks
from bailscope.evals.refusal import Refusal
from bailscope.evals.spice import Spice
from bailscope.evals.wording import Wording, read_wording

__all__ = [
    "Bail",
    "Behaviour",
    "ChatJudge",
    "ClassifierJudge",
    "Judge",
    "PhraseJudge",
    "Preference",
    "Refusal",
    "Spice",
    "Trial",
    "Wording",
    "observed",
    "rank_tasks",
    "read_wording",
    "run",
    "weighed",
]
