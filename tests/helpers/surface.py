"""Every public signature and flag. Run this to print them, for a new folder in released/."""

import argparse
import dataclasses
import functools
import inspect
import re
from pathlib import Path

import bailscope
from bailscope import cli

# The manual names these only to explain how the packages fit together.
PLUMBING = {"host", "local", "rewrites", "steps", "check", "following", "parts", "others", "role"}
ONLY_RETURNED = {"Model", "Activations", "Analysis", "Contrast", "Readings", "Verdict"}


def surface():
    """Each name with its parameters, as `name` or `name=`, with `*` before the keyword-only."""
    return dict(
        sorted({**dict(names("bailscope", bailscope)), **dict(flags(cli._parser()))}.items())
    )


def promised():
    """What `__all__` and the commands list, with the members that the manual names."""
    root = Path(__file__).parents[2]
    manual = " ".join(page.read_text("utf-8") for page in root.glob("docs/*.md"))
    code = re.findall(r"```.*?```|`[^`\n]+`", manual.replace("```", "\n```"), re.S)
    named = set(re.findall(r"\w+", " ".join(code)))

    def is_promised(path):
        *owners, member = path.split(".")
        is_member = owners and owners[-1][0].isupper()
        return not is_member or (member in named and member not in PLUMBING)

    return {path: taken for path, taken in surface().items() if is_promised(path)}


def names(path, value):
    if inspect.ismodule(value):
        for name in value.__all__:
            yield from names(f"{path}.{name}", getattr(value, name))
        return
    is_ours = getattr(value, "__module__", "").startswith("bailscope")
    is_made_by_users = path.rpartition(".")[2] not in {*ONLY_RETURNED, "BailscopeError"}
    yield path, parameters(value) if is_ours and callable(value) and is_made_by_users else []
    if inspect.isclass(value):
        fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
        own = (vars(each) for each in value.__mro__ if each.__module__.startswith("bailscope"))
        for name in {*(each.name for each in fields), *(name for each in own for name in each)}:
            member = getattr(value, name, None)
            if not name.startswith("_"):
                yield f"{path}.{name}", parameters(member) if inspect.isroutine(member) else []


def parameters(function):
    if isinstance(function, functools.cached_property):
        return []
    listed = inspect.signature(function).parameters.values()
    marks = {"KEYWORD_ONLY": "*", "VAR_POSITIONAL": "...", "VAR_KEYWORD": "*..."}
    return [
        marks.get(each.kind.name, "") + each.name + "=" * (each.default is not each.empty)
        for each in listed
    ]


def flags(parser):
    yield parser.prog.replace("bailscope", "$"), []
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from flags(command)
            continue
        for flag in action.option_strings:
            for choice in "", *(action.choices or ()):
                yield f"{parser.prog.replace('bailscope', '$')} {flag} {choice}".strip(), []


if __name__ == "__main__":
    for name, taken in promised().items():
        print(name, *taken, sep="\t")
