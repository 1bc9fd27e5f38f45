"""An argument parser whose help has examples, and whose complaints suggest the nearest name."""

import argparse
import json
import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from bailscope.base import option_names


class Parser(argparse.ArgumentParser):
    """`build` adds the arguments, and waits until they are needed, as it may import much."""

    def __init__(self, build: Callable[["Parser"], None] | None = None, **options: Any) -> None:
        super().__init__(
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,  # A new flag could make a script's abbreviation ambiguous.
            argument_default=argparse.SUPPRESS,
            **options,
        )
        self._build, self._commands = build, list[Parser]()
        self._given: Sequence[str] = ()

    def examples(self, *lines: str) -> None:
        self.epilog = "\n  bailscope ".join(["examples:", *lines])

    def commands(
        self, builders: dict[str, tuple[str, Callable[["Parser"], None]]], **how: Any
    ) -> None:
        listed = self.add_subparsers(**how)
        for name, (about, build) in builders.items():
            description = f"{about[0].upper()}{about[1:]}{'' if about.endswith('?') else '.'}"
            self._commands.append(
                listed.add_parser(name, help=about, description=description, build=build)
            )

    def completed(self, whole: bool = False) -> "Parser":
        build, self._build = self._build, None
        if build:
            build(self)
        for command in self._commands if whole else ():
            command.completed(whole)
        return self

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Each command refuses its own unknown flags, as only it knows what they might be."""
        self.completed()._given = args or ()
        options, unknown = super().parse_known_args(args, namespace)
        if unknown:
            self.error(f"unrecognized arguments: {' '.join(unknown)}")
        return options, []

    def error(self, message: str, advice: str = "") -> NoReturn:
        flags = set(re.findall(r"--[a-z-]+", self.format_usage()))
        given = (each.partition("=")[0] for each in self._given if each.startswith("--"))
        unknown = dict.fromkeys(each for each in given if each not in flags)
        advice = advice or "".join(option_names.suggestion(each, flags) for each in unknown)
        self.exit(2, f"{self.prog}: {message}.{advice} See `{self.prog} --help`.\n")

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        try:
            super()._check_value(action, value)
        except argparse.ArgumentError as error:
            self.error(str(error), option_names.suggestion(value, action.choices or ()))


def show(result: object, as_json: bool, numbers: Callable[[], object]) -> None:
    print(json.dumps(numbers(), indent=1, allow_nan=False) if as_json else result)
