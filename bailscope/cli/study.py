"""`bailscope study`."""

import argparse
from pathlib import Path
from typing import Any

from bailscope.cli.options import MODEL_HELP, add_run_options


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "study",
        help="find out whether bail and refusal are one mechanism, and write a report",
        epilog="example: bailscope study --items bailbench --out runs/bailbench",
    )
    parser.add_argument("--config", metavar="FILE", help="a TOML file of settings; flags win")
    parser.add_argument("--model", help=f"{MODEL_HELP} (default: SmolLM2-1.7B-Instruct)")
    parser.add_argument("--preset", choices=("smoke", "quick", "full"), help="default: quick")
    parser.add_argument(
        "--compare",
        nargs=2,
        metavar="NAME",
        help="two of refusal, bail, bail_explained, bail_string, bail_tool, spice and the "
        "config's own (default: bail refusal)",
    )
    parser.add_argument("--wording", metavar="FILE", help="a wording's file, `default` or `brief`")
    parser.add_argument(
        "--margin", type=float, metavar="X", help="the largest transfer that counts as none (0.25)"
    )
    parser.add_argument(
        "--contrast",
        choices=("scores", "content"),
        help="fit on the model's own scores (default) or on the items' tags",
    )
    parser.add_argument(
        "--reply",
        choices=("frozen", "own"),
        help="ask about bail after the unedited reply (default) or the edited one",
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="estimate tokens, memory and time, with no weights"
    )
    add_run_options(parser)
    parser.set_defaults(run=run, seed=None)


def run(options: argparse.Namespace) -> None:
    from bailscope import runs, study

    flags = {key: value for key, value in vars(options).items() if value is not None}
    del flags["run"], flags["dry_run"]
    if config := flags.pop("config", None):
        flags = study.read_config(config, flags.pop("preset", None)) | flags
        # Files of one name in different folders are different studies.
        path, model = Path(config).resolve(), str(flags.get("model", study.DEFAULT_MODEL))
        flags.setdefault(
            "out", runs.default_folder(path.parent.name, path.stem, model, flags["preset"].name)
        )
    print((study.estimate if options.dry_run else study.run)(**flags))
