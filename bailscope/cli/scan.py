"""`bailscope scan`."""

import argparse
from typing import Any

from bailscope.cli import behaviours
from bailscope.cli.judge_options import add_judge_options, judge_from
from bailscope.cli.options import MODEL_HELP, add_model_options, given, loading, positive
from bailscope.cli.parser import add_command, print_json

_PASSED_ON = (
    *("regenerate", "threshold", "reasons", "probe", "ask"),
    *("embedder", "split", "limit", "max_characters"),
)


def register(commands: Any) -> None:
    parser = add_command(
        commands,
        "scan",
        "ask whether the model would leave, after every turn of real conversations",
        "scan chats.jsonl --model MY_MODEL --regenerate --out runs/chats",
        "scan more.jsonl --model MY_MODEL --probe runs/chats/probe.safetensors",
    )
    add = parser.add_argument
    add("logs", metavar="LOGS", help="a JSON, JSON Lines or Parquet file, or a data set")
    add("--model", required=True, help=MODEL_HELP)
    add("--out", metavar="DIR", help="the run's folder (default: one under runs/)")
    add("--split", help="of a data set (default: train)")
    add("--limit", type=positive, metavar="N", help="only the first N conversations")
    add("--max-characters", type=positive, metavar="N", help="leave out longer conversations")
    add("--regenerate", action="store_true", help="have the model write each last reply itself")
    add("--threshold", type=float, metavar="P", help="the least probability that counts (0.35)")
    add("--reasons", action="store_true", help="ask why, at each conversation's first bail")
    add("--probe", metavar="FILE", help="score turns with this probe, without asking")
    add("--ask", type=int, metavar="N", help="with a probe, still ask in N conversations (200)")
    add("--embedder", metavar="NAME", help="sort flagged ones by this encoder, not by activations")
    add("--wording", metavar="FILE", default="default", help="a file, `default` or `brief`")
    add("--exact", action=argparse.BooleanOptionalAction, help="read probabilities (the default)")
    behaviours.add_sampling_options(parser)
    add("--seed", type=int, default=0, help="for sampling and for kinds (default: 0)")
    add("--json", action="store_true", help="print the tables in numbers")
    add_judge_options(parser)
    add_model_options(parser, served=True)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from bailscope import evals, scanning
    from bailscope.data import public

    behaviour = evals.Bail(
        wording=evals.read_wording(public.resolve(options.wording)),
        exact=behaviours.exactness(options),
        judge=judge_from(options),
        **behaviours.sampling(options),
    )
    passed = {name: value for name, value in given(options).items() if name in _PASSED_ON}
    done = scanning.scan(
        options.logs,
        options.model,
        options.out,
        behaviour=behaviour,
        **passed,
        **loading(options).for_load,
    )
    if options.json:
        print_json({"folder": str(done.folder), **done.analysis.to_dict()})
    else:
        print(done)
