"""Flags from declared options. One that is not given is absent, so the call's default applies."""

import argparse
from collections.abc import Collection, Iterator
from types import NoneType
from typing import TYPE_CHECKING, Any, get_args

if TYPE_CHECKING:
    from bailscope.base.options import Options


def add(
    parser: argparse.ArgumentParser, options: "type[Options]", but: Collection[str] = ()
) -> None:
    groups: dict[str, Any] = {"": parser}
    for name, option in options.declared().items():
        if option.help is None or name in but:
            continue
        types = set(_within(options.model_fields[name].annotation))
        how: dict[str, Any] = {"choices": list(option.among)} if option.among else {}
        if option.flag.get("metavar") == "on|off":
            how = {"type": _switch}
        elif bool in types:
            how = {"action": argparse.BooleanOptionalAction if NoneType in types else "store_true"}
        elif types & {int, float}:
            how = {"type": int, "metavar": "N"} if int in types else {"type": float, "metavar": "X"}
        if option.group not in groups:
            groups[option.group] = parser.add_argument_group(option.group)
        flag = f"--{name.replace('_', '-')}"
        groups[option.group].add_argument(flag, help=option.help, **how | option.flag)


def _within(annotation: Any) -> Iterator[Any]:
    yield annotation if isinstance(annotation, type) else None
    for each in get_args(annotation):
        yield from _within(each)


def _switch(text: str) -> bool:
    if text not in ("on", "off"):
        raise argparse.ArgumentTypeError(f"{text!r} is not on or off")
    return text == "on"
