"""`bailscope study`."""

import argparse
from typing import Any

from bailscope.cli.options import MODEL_HELP, add_run_options


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "study",
        help="fit refusal and bail directions, test them, and write a report",
        epilog="example: bailscope study --items bailbench --out runs/bailbench",
    )
    parser.add_argument("--model", help=f"{MODEL_HELP} (default: SmolLM2-1.7B-Instruct)")
    parser.add_argument("--preset", choices=("smoke", "quick", "full"), default="quick")
    parser.add_argument("--wording", metavar="FILE", help="a wording's file, `default` or `brief`")
    add_run_options(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from bailscope import study
    from bailscope.data import public

    finished = study.run(
        options.model or study.DEFAULT_MODEL,
        preset=options.preset,
        items=options.items and public.resolve(options.items),
        out=options.out,
        wording=options.wording and public.resolve(options.wording),
        seed=options.seed,
        device=options.device,
        dtype=options.dtype,
    )
    print(finished)
