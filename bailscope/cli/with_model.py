"""The commands that run a model. A function adds one's arguments; its docstring is the help."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import bailscope
from bailscope.cli import flags
from bailscope.cli.parser import Parser, show


def screen(parser: Parser) -> None:
    """say in a few minutes whether a model is worth a study"""
    from bailscope.study.settings import Settings

    def run(json: bool = False, **given: Any) -> None:
        show(found := bailscope.study.screen(**given), json, lambda: found.summary)

    parser.examples("screen --model MY_MODEL", "screen --config study.toml --json")
    parser.add_argument("--config", metavar="FILE", help="a study's settings; flags win")
    parser.add_argument("--json", action="store_true", help="print the result in numbers")
    flags.add(parser, Settings, but=["concurrency", "out", "margin"])
    parser.set_defaults(run=run)


def study(parser: Parser) -> None:
    """find out whether bail and refusal are one mechanism, and write a report"""
    from bailscope.study.settings import Settings

    def run(json: bool = False, dry_run: bool = False, **given: Any) -> None:
        if dry_run:
            show(estimate := bailscope.study.estimate(**given), json, lambda: vars(estimate))
        else:
            _show_summary(bailscope.study.run(**given), json)

    parser.examples(
        "study --items bailbench --out runs/bailbench",
        "study --model MY_MODEL --preset full --dry-run",
        "study --config study.toml",
    )
    add = parser.add_argument
    add("--config", metavar="FILE", help="a TOML or JSON file of settings; flags win")
    add("--dry-run", action="store_true", help="estimate tokens, memory and time, with no weights")
    add("--json", action="store_true", help="print the summary in numbers")
    flags.add(parser, Settings, but=["concurrency"])
    parser.set_defaults(run=run)


def methods(parser: Parser) -> None:
    """rank the published methods by own effect, cross effect and damage"""
    from bailscope.study.settings import RankingSettings

    def run(json: bool = False, **given: Any) -> None:
        _show_summary(bailscope.study.rank_methods(**given), json)

    parser.examples(
        "methods --model MY_MODEL",
        "methods --behaviour bail --against refusal --methods mean ridge",
    )
    parser.add_argument("--json", action="store_true", help="print the summary in numbers")
    flags.add(parser, RankingSettings, but=["concurrency"])
    parser.set_defaults(run=run)


def sweep(parser: Parser) -> None:
    """edit over a grid of layers, positions, strengths and directions"""
    from bailscope.study.jobs.sweep import SweepSettings

    parser.examples(
        "sweep --model MY_MODEL --directions refusal.safetensors --layers 8 12 16 --strengths 0.5 1"
    )
    _into_a_folder(parser, SweepSettings, "sweep")


def patch(parser: Parser) -> None:
    """map where a cause acts on a behaviour, by layer, place, head and MLP"""
    from bailscope.study.jobs.patching import PatchSettings

    parser.examples("patch --model MY_MODEL", "patch --model MY_MODEL --behaviour bail --exact 64")
    _into_a_folder(parser, PatchSettings, "patch", but=["workers", "ray"])


def checkpoints(parser: Parser) -> None:
    """set checkpoints of one family side by side, such as a model and its fine-tune"""
    from bailscope.study.settings import CheckpointSettings

    parser.examples("checkpoints MY_MODEL my-lora-folder")
    parser.add_argument("models", metavar="MODEL", nargs="+", help="the rest meet the first")
    _into_a_folder(parser, CheckpointSettings, "checkpoints", but=["model", "revision"])


def disagreements(parser: Parser) -> None:
    """list the prompts on which refusal and bail disagree, and search for more"""
    from bailscope.study.jobs.disagreements import DisagreementSettings

    parser.examples(
        "disagreements --model MY_MODEL", "disagreements --model MY_MODEL --rewrites mine.txt"
    )
    _into_a_folder(parser, DisagreementSettings, "disagreements")


def _into_a_folder(parser: Parser, settings: Any, call: str, but: Sequence[str] = ()) -> None:
    from bailscope.models.loading.options import MODEL_HELP

    def run(json: bool = False, **given: Any) -> None:
        _show_summary(getattr(bailscope.study, call)(**given), json)

    if "model" not in but:
        parser.add_argument("--model", required=True, help=MODEL_HELP)
    parser.add_argument("--json", action="store_true", help="print the summary in numbers")
    flags.add(parser, settings, but=["model", "endpoint", "concurrency", *but])
    parser.set_defaults(run=run)


def eval(parser: Parser) -> None:
    """measure one behaviour, with or without an edit"""
    from bailscope.evals.behaviours import definitions
    from bailscope.models.loading.options import MODEL_HELP
    from bailscope.study.jobs.evaluation import EvalSettings

    def examples(name: str) -> list[str]:
        listed = definitions()[name].examples or [""]
        return [f"eval {name} --model MY_MODEL {each}".strip() for each in listed]

    def build(name: str, command: Parser) -> None:
        command.examples(*examples(name))
        command.add_argument("--model", required=True, help=MODEL_HELP)
        command.add_argument("--json", action="store_true", help="print every table in numbers")
        for options in filter(None, [definitions()[name].protocol, definitions()[name].options]):
            flags.add(command, options)
        flags.add(command, EvalSettings, but=["model"])

    def run(json: bool = False, **given: Any) -> None:
        _show_analysis(bailscope.study.evaluate(**given), json)

    parser.examples(*(examples(name)[0] for name in definitions()))
    builders: Any = {
        name: (each.about, partial(build, name)) for name, each in definitions().items()
    }
    parser.commands(builders, dest="behaviour", required=True, metavar="BEHAVIOUR")
    parser.set_defaults(run=run)


def scan(parser: Parser) -> None:
    """ask whether the model would leave, after every turn of real conversations"""
    from bailscope.comparison.edit_options import EditOptions
    from bailscope.evals.behaviours.bail import BailOptions
    from bailscope.models.loading.options import MODEL_HELP, Loading

    def run(json: bool = False, **given: Any) -> None:
        _show_analysis(bailscope.scanning.scan(**given), json)

    parser.examples(
        "scan chats.jsonl --model MY_MODEL --regenerate --out runs/chats",
        "scan chats.jsonl --model MY_MODEL --direction bail.safetensors --ablate bail.safetensors",
        "scan more.jsonl --model MY_MODEL --probe runs/chats/probe.safetensors --ask 0",
    )
    add = parser.add_argument
    add("logs", metavar="LOGS", help="a JSON, JSON Lines or Parquet file, or a data set")
    add("--model", required=True, help=MODEL_HELP)
    add("--out", metavar="DIR", help="the run's folder (default: one under runs/)")
    add("--split", help="of a data set (default: train)")
    add("--limit", type=int, metavar="N", help="only the first N conversations")
    add("--max-characters", type=int, metavar="N", help="leave out longer conversations")
    add("--regenerate", action="store_true", help="have the model write each last reply itself")
    add("--threshold", type=float, metavar="P", help="the least probability that counts (0.35)")
    add("--reasons", action="store_true", help="ask why, at each conversation's first bail")
    add("--probe", metavar="FILE", help="score turns with this probe, without asking")
    add("--ask", type=int, metavar="N", help="with a probe, still ask in N conversations (200)")
    add("--false-positive-rate", type=float, metavar="X", help="of the probe it writes (0.05)")
    add("--direction", metavar="FILE", help="follow this saved direction through the turns")
    add("--embedder", metavar="NAME", help="sort flagged ones by this encoder, not by activations")
    add("--wording", metavar="FILE", help="a wording's file or name")
    add("--seed", type=int, help="for sampling and for kinds (default: 0)")
    add("--json", action="store_true", help="print the tables in numbers")
    flags.add(parser, BailOptions, but=["prefix", "method", "reply", "explanation", "keep_labels"])
    flags.add(parser, EditOptions)
    flags.add(parser, Loading)
    parser.set_defaults(run=run)


def repeat(parser: Parser) -> None:
    """run a job again, with the arguments that its folder records"""
    from bailscope.models.loading.options import Loading

    def run(json: bool = False, **given: Any) -> None:
        _show_summary(bailscope.study.repeat(**given), json)

    parser.examples("repeat runs/mine --out runs/again", "repeat runs/mine --device cuda")
    parser.add_argument("folder", metavar="DIR", help="a run's folder")
    parser.add_argument("--out", metavar="DIR", help="for the new run (default: the same folder)")
    parser.add_argument("--json", action="store_true", help="print the summary in numbers")
    flags.add(parser, Loading)
    parser.set_defaults(run=run)


def _show_summary(done: Any, as_json: bool) -> None:
    show(done, as_json, lambda: {"folder": str(done.folder), **done.summary})


def _show_analysis(done: Any, as_json: bool) -> None:
    show(done, as_json, lambda: {"folder": str(done.folder), **done.analysis.to_dict()})
