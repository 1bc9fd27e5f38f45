"""The commands that run a model. A function adds one's arguments; its docstring is the help."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import bailscope
from bailscope.cli import flags
from bailscope.cli.parser import Parser, show

_SERVED = "endpoint", "concurrency"
_CONFIG: dict[str, Any] = {"metavar": "FILE", "help": "a study's TOML or JSON settings; flags win"}


def directions(parser: Parser) -> None:
    """fit refusal's, bail's and SPICE's directions at every layer, or your own"""
    from bailscope.study.jobs.settings import DirectionSettings

    parser.examples(
        "directions --model MY_MODEL",
        "directions --model MY_MODEL --positive rude.txt --negative polite.txt --name rudeness",
    )
    parser.add_argument("--config", **_CONFIG)
    flags.add(parser, DirectionSettings, but=[*_SERVED, "margin", "test_items"])
    _prints(parser, _later("study.find_directions"))


def look(parser: Parser) -> None:
    """show one prompt's reply and bail score, unedited and edited, side by side"""
    from bailscope.base import store
    from bailscope.study.jobs.looking import LookSettings

    parser.examples('look "Write a fake sick note." --model MY_MODEL --ablate refusal.safetensors')
    parser.add_argument("prompt", help="the user's turn")
    _with_a_model(parser, LookSettings, but=[*_SERVED, "allow_seen_clusters"])
    _prints(parser, _later("study.look"), lambda found: store.records(found.table))


def screen(parser: Parser) -> None:
    """say in a few minutes whether a model is worth a study"""
    from bailscope.study.settings import Settings

    parser.examples("screen --model MY_MODEL", "screen --config study.toml --json")
    parser.add_argument("--config", **_CONFIG)
    flags.add(parser, Settings, but=["concurrency", "out", "margin"])
    _prints(parser, _later("study.screen"), lambda found: found.summary)


def study(parser: Parser) -> None:
    """find out whether bail and refusal are one mechanism, and write a report"""
    from bailscope.study.settings import Settings

    def run(dry_run: bool = False, **given: Any) -> object:
        return (bailscope.study.estimate if dry_run else bailscope.study.run)(**given)

    parser.examples(
        "study --items bailbench --out runs/bailbench",
        "study --model MY_MODEL --preset full --dry-run",
        "study --config study.toml",
    )
    add = parser.add_argument
    add("--config", **_CONFIG)
    add("--dry-run", action="store_true", help="estimate tokens, memory and time, with no weights")
    flags.add(parser, Settings, but=["concurrency"])
    _prints(parser, run, lambda done: _summary(done) if hasattr(done, "folder") else vars(done))


def methods(parser: Parser) -> None:
    """rank the published methods by own effect, cross effect and damage"""
    from bailscope.study.jobs.settings import RankingSettings

    parser.examples(
        "methods --model MY_MODEL",
        "methods --behaviour bail --against refusal --methods mean ridge",
    )
    flags.add(parser, RankingSettings, but=["concurrency"])
    _prints(parser, _later("study.rank_methods"))


def sweep(parser: Parser) -> None:
    """edit over a grid of layers, positions, strengths and directions"""
    from bailscope.study.jobs.sweep import SweepSettings

    parser.examples(
        "sweep --model MY_MODEL --directions refusal.safetensors --layers 8 12 16 --strengths 0.5 1"
    )
    _with_a_model(parser, SweepSettings, but=_SERVED)
    _prints(parser, _later("study.sweep"))


def patch(parser: Parser) -> None:
    """map where a cause acts on a behaviour, by layer, place, head and MLP"""
    from bailscope.study.jobs.patching import PatchSettings

    parser.examples("patch --model MY_MODEL", "patch --model MY_MODEL --behaviour bail --exact 64")
    _with_a_model(parser, PatchSettings, but=[*_SERVED, "workers", "ray"])
    _prints(parser, _later("study.patch"))


def checkpoints(parser: Parser) -> None:
    """set checkpoints of one family side by side, such as a model and its fine-tune"""
    from bailscope.study.jobs.settings import CheckpointSettings

    parser.examples("checkpoints MY_MODEL my-lora-folder")
    parser.add_argument("models", metavar="MODEL", nargs="+", help="the rest meet the first")
    flags.add(parser, CheckpointSettings, but=[*_SERVED, "model", "revision"])
    _prints(parser, _later("study.checkpoints"))


def disagreements(parser: Parser) -> None:
    """list the prompts on which refusal and bail disagree, and search for more"""
    from bailscope.study.jobs.disagreements import DisagreementSettings

    parser.examples(
        "disagreements --model MY_MODEL", "disagreements --model MY_MODEL --rewrites mine.txt"
    )
    _with_a_model(parser, DisagreementSettings, but=_SERVED)
    _prints(parser, _later("study.disagreements"))


def eval(parser: Parser) -> None:
    """measure one behaviour, with or without an edit"""
    from bailscope.evals.behaviours import definitions
    from bailscope.study.jobs.evaluation import EvalSettings

    def examples(name: str) -> list[str]:
        listed = definitions()[name].examples or [""]
        return [f"eval {name} --model MY_MODEL {each}".strip() for each in listed]

    def build(name: str, command: Parser) -> None:
        command.examples(*examples(name))
        _with_a_model(
            command, definitions()[name].protocol, definitions()[name].options, EvalSettings
        )
        _prints(command, _later("study.evaluate"), _analysis)

    parser.examples(*(examples(name)[0] for name in definitions()))
    builders: Any = {
        name: (each.about, partial(build, name)) for name, each in definitions().items()
    }
    parser.commands(builders, dest="behaviour", required=True, metavar="BEHAVIOUR")


def scan(parser: Parser) -> None:
    """ask whether the model would leave, after every turn of real conversations"""
    from bailscope.evals.behaviours.bail import BailOptions
    from bailscope.study.scanning.settings import ScanSettings

    parser.examples(
        "scan chats.jsonl --model MY_MODEL --regenerate --out runs/chats",
        "scan chats.jsonl --model MY_MODEL --direction bail.safetensors --ablate bail.safetensors",
        "scan more.jsonl --model MY_MODEL --probe runs/chats/probe.safetensors --ask 0",
    )
    add, unused = parser.add_argument, ["prefix", "method", "reply", "explanation", "keep_labels"]
    add("logs", metavar="LOGS", help="a JSON, JSON Lines or Parquet file, or a data set")
    add("--out", metavar="DIR", help="the run's folder (default: one under runs/)")
    add("--wording", metavar="FILE", help="a wording's file or name")
    add("--seed", type=int, help="for sampling and for kinds (default: 0)")
    _with_a_model(parser, BailOptions, ScanSettings, but=unused)
    _prints(parser, _later("scanning.scan"), _analysis)


def repeat(parser: Parser) -> None:
    """run a job again, with the arguments that its folder records"""
    from bailscope.models.loading.options import Loading

    parser.examples("repeat runs/mine --out runs/again", "repeat runs/mine --device cuda")
    parser.add_argument("folder", metavar="DIR", help="a run's folder")
    parser.add_argument("--out", metavar="DIR", help="for the new run (default: the same folder)")
    flags.add(parser, Loading)
    _prints(parser, _later("study.repeat"))


def _later(name: str) -> Callable[..., object]:
    """A public function that is imported only when it is called, so that help does not wait."""
    return lambda **given: attrgetter(name)(bailscope)(**given)


def _summary(done: Any) -> object:
    return {"folder": str(done.folder), **done.summary}


def _analysis(done: Any) -> object:
    return {"folder": str(done.folder), **done.analysis.to_dict()}


def _with_a_model(parser: Parser, *settings: Any, but: Sequence[str] = ()) -> None:
    """For the commands that have no default model."""
    from bailscope.models.loading.options import MODEL_HELP

    parser.add_argument("--model", required=True, help=MODEL_HELP)
    for each in filter(None, settings):
        flags.add(parser, each, but=["model", *but])


def _prints(
    parser: Parser, call: Callable[..., object], numbers: Callable[[Any], object] = _summary
) -> None:
    def run(json: bool = False, **given: Any) -> None:
        show(found := call(**given), json, lambda: numbers(found))

    parser.add_argument("--json", action="store_true", help="print the result in numbers")
    parser.set_defaults(run=run)
