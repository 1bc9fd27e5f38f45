"""`bailscope compare`."""

import argparse
from typing import Any


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "compare",
        help="set finished studies side by side",
        epilog="example: bailscope compare runs/llama runs/qwen",
    )
    parser.add_argument("folders", metavar="RUN", nargs="+", help="a study's folder")
    parser.add_argument("--json", action="store_true", help="each study's evidence, in numbers")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    import json

    from bailscope import study

    table = study.compare(options.folders)
    if not options.json:
        print(table.to_string())
        return
    studies = [
        {
            "run": folder,
            "model": column["model"],
            "verdict": column["verdict"],
            "differs": list(filter(None, column.iloc[-1].split(", "))),
            "evidence": study.Study(folder).summary["evidence"],
        }
        for folder, column in table.items()
    ]
    print(json.dumps(studies, indent=1))
