"""The `bailscope` command. Commands import their work only when run, so that help is instant."""

import io
import logging
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from bailscope.base.errors import BailscopeError
from bailscope.cli import with_files, with_model
from bailscope.cli.parser import Parser
from bailscope.models.engine import heap

_COMMANDS = (
    *("directions", "look", "patch", "convert", "screen", "study", "compare", "methods", "planted"),
    *("eval", "scan", "sweep", "checkpoints", "disagreements", "repeat"),
    *("analyze", "judge", "data", "items", "report"),
)


def _parser(whole: bool = True) -> Parser:
    about = "Find, ablate and steer the directions behind refusal and bail in chat models."
    parser = Parser(prog="bailscope", description=about)
    parser.examples("study --model MY_MODEL", "eval bail --model MY_MODEL", "study --help")
    parser.add_argument("--version", action="version", version=f"bailscope {version('bailscope')}")
    parser.set_defaults(run=parser.print_help)
    every = {**vars(with_model), **vars(with_files)}
    builders: Any = {name: (every[name].__doc__ or name, every[name]) for name in _COMMANDS}
    parser.commands(builders, title="commands", metavar="COMMAND")
    return parser.completed(whole)


def main(arguments: Sequence[str] | None = None) -> int:
    given = vars(_parser(whole=False).parse_args(arguments))
    # Otherwise transformers' own bars and advice would bury the one line that names a failure.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if isinstance(sys.stdout, io.TextIOWrapper):  # Not every terminal can show χ² or an emoji.
        sys.stdout.reconfigure(errors="backslashreplace")
    log, handler = logging.getLogger("bailscope"), logging.StreamHandler()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        with heap.owned():
            given.pop("run")(**given)
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        sys.stdout = None
    except (BailscopeError, OSError) as error:
        print(f"bailscope: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("bailscope: interrupted; the same command resumes.", file=sys.stderr)
        return 130
    finally:
        log.removeHandler(handler)
    return 0
