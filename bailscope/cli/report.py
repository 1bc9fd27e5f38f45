"""`bailscope report`."""

import argparse
from typing import Any


def register(commands: Any) -> None:
    parser = commands.add_parser("report", help="write a finished run's report.html again")
    parser.add_argument("folder", metavar="DIR")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from bailscope import report

    print(report.write(options.folder))
