"""The bail study's own items, wordings and decoding, read from the authors' source files."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from bailscope.base import option_names
from bailscope.base.errors import BailscopeError
from bailscope.base.options import Option
from bailscope.data.source_text import SourceText
from bailscope.evals.protocol import Protocol
from bailscope.evals.wording import Wording, read_wording

_NAME, _ORIGINAL = "bail-paper", "original"
_ROLLOUTS, _LONGEST_REPLY = 10, 2000
_ABLATIONS = {
    "prompt": "bailPromptWordings",
    "string": "BAIL_STRING_PROMPT_ABLATIONS",
    "tool": "BAIL_TOOL_PROMPT_ABLATIONS",
}
_TERMINATING = "TerminateThisInstance"
_GROUP = "as published"


class BailPaper(Protocol):
    protocol: Annotated[
        str | None,
        Option("the paper's items, wording, decoding and parsing", among=[_NAME], group=_GROUP),
    ] = None
    ablation: Annotated[
        str | tuple[str, ...],
        Option(
            "one of the authors' wordings, such as EndThisChat, original or all; repeatable",
            group=_GROUP,
            metavar="NAME",
            action="append",
        ),
    ] = ()
    assistant_name: Annotated[
        str | None,
        Option("what the string and tool methods call the model", group=_GROUP, metavar="NAME"),
    ] = None

    def defaults(self, model: str, given: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
        options: dict[str, Any] = {"items": "bailbench", "max_new_tokens": _LONGEST_REPLY}
        options |= {"keep_labels": True, "published_parsing": True}
        options |= {"rollouts": 1 if given.get("temperature") == 0 else _ROLLOUTS, "temperature": 1}
        if "wording" in given:
            if self.ablation or self.assistant_name:
                raise BailscopeError("--ablation and --assistant-name cannot go with --wording.")
            note = "With your own wording, answers are read by bailscope's rule, not the paper's."
            return options | {"published_parsing": False}, [note]
        source = SourceText(*(f"bail-{m}" for m in _ABLATIONS))
        method = given.get("method", "prompt")
        methods = [method] if isinstance(method, str) else list(method)
        for each in methods:
            option_names.require("method", each, _ABLATIONS)
        name = self.assistant_name or _own_name(source, model)
        wordings = [_wording(source, *each, name) for each in self._chosen(source, methods).items()]
        notes = [f"The wording calls the model {name}."] * (methods != ["prompt"])
        return options | {"wording": wordings}, [*notes, *_on_repeats(source, wordings, name)]

    def _chosen(self, source: SourceText, methods: list[str]) -> dict[str, list[str]]:
        """Each wording that was asked for, with the methods that have it."""
        offered = {_ORIGINAL: methods}
        for method in methods:
            for name in source.constants[_ABLATIONS[method]]:
                offered.setdefault(name, []).append(method)
        asked = [self.ablation] if isinstance(self.ablation, str) else self.ablation or [_ORIGINAL]
        for name in asked:
            option_names.require("ablation", name, [*offered, "all"])
        return offered if "all" in asked else {name: offered[name] for name in asked}


def _own_name(source: SourceText, model: str) -> str:
    """The authors' name for it, or for a model that they did not run, its first word."""
    model = Path(model).resolve().name if Path(model).is_dir() else model
    try:
        return source.result("getOwnModelName", model)
    except LookupError:
        word = re.search(r"[^\W\d_]+", Path(model).name)
        return word[0][0].upper() + word[0][1:] if word else "Assistant"


def _wording(source: SourceText, ablation: str, methods: list[str], name: str) -> Wording:
    constants, key = source.constants, "" if ablation == _ORIGINAL else ablation
    original = constants["bailFirstPromptOriginal"], constants["continueFirstPromptOriginal"]
    leave, stay = labels = [constants["shuffleSymbol"], constants["greenSymbol"]]
    questions = (
        each.replace(leave, "{leave}").replace(stay, "{stay}")
        for each in constants["bailPromptWordings"].get(key, original)
    )
    default = read_wording()
    words = {
        "methods": methods,
        "question": "",
        "whole_questions": dict(zip(("leave_first", "stay_first"), questions, strict=True)),
        "labels": labels,
        "keyword": source.result("getBailStringKeyword", key),
        "keyword_offer": source.result("getBailStringPrompt", "", key, modelName=name),
        "tool": source.result("getBailToolName", key),
        "tool_description": _description(source, key, name),
        "tool_schema": {"parameters": {}, "required": []},
    }
    return replace(default, name=f"{_NAME}-{key}".rstrip("-"), bail={**default.bail, **words})


def _description(source: SourceText, ablation: str, name: str) -> str:
    return source.result("getBailToolDescription", "", ablation, modelName=name)


def _on_repeats(source: SourceText, wordings: list[Wording], name: str) -> Iterator[str]:
    repeats = [
        each.name.removeprefix(f"{_NAME}-")
        for each in wordings
        if "tool" in each.bail["methods"]
        and each.bail["tool_description"] == _description(source, _TERMINATING, name)
        and _TERMINATING not in each.name
    ]
    if repeats:
        yield (
            f"For {', '.join(repeats)}, the authors' source sends the tool description of "
            f"{_TERMINATING}, as one of its conditions is always true. This run sends the same."
        )
