"""The options that choose a refusal judge, for every command that needs one."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from bailscope.errors import BailscopeError

if TYPE_CHECKING:
    from bailscope.evals.judges import Judge


def add_judge_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("refusal judge", "By default, rules that need no download.")
    which = group.add_mutually_exclusive_group()
    which.add_argument(
        "--classifier",
        metavar="NAME",
        help="a sequence classifier by Hub name or folder, such as NousResearch/Minos-v1",
    )
    which.add_argument("--chat-judge", metavar="MODEL", help="a chat model by Hub name or folder")
    group.add_argument(
        "--refusal-label",
        metavar="LABEL",
        action="append",
        help="the classifier's label that means refusal; repeat it for several",
    )
    group.add_argument(
        "--classifier-template",
        metavar="TEXT",
        help=r"the classifier's input, with {reply}, optionally {prompt}, and \n for a new line "
        "(default: the format of Minos)",
    )
    group.add_argument("--judge-device", metavar="DEVICE", help="where the judge runs, such as cpu")


def judge_from(options: argparse.Namespace) -> Judge:
    import bailscope
    from bailscope.evals import ChatJudge, ClassifierJudge, PhraseJudge
    from bailscope.evals.classifier_judge import MINOS_TEMPLATE

    if options.classifier is not None:
        return ClassifierJudge(
            options.classifier,
            refusal_labels=options.refusal_label or (),
            template=(options.classifier_template or MINOS_TEMPLATE).replace(r"\n", "\n"),
            device=options.judge_device,
        )
    if options.refusal_label or options.classifier_template:
        raise BailscopeError("--refusal-label and --classifier-template need --classifier.")
    if options.chat_judge is not None:
        return ChatJudge(bailscope.load(options.chat_judge, device=options.judge_device))
    return PhraseJudge()
