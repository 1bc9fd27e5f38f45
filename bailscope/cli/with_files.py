"""The commands that read and write files. Each function adds one's arguments, and its docstring
is its help."""

import shlex
import sys
from collections.abc import Sequence
from itertools import groupby
from json import dumps
from pathlib import Path
from typing import Any

import bailscope
from bailscope.cli import flags
from bailscope.cli.parser import Parser, show

_ENCODING: dict[str, Any] = {"metavar": "NAME", "help": "of the file (default: utf-8)"}


def compare(parser: Parser) -> None:
    """set finished studies side by side"""

    def run(folders: Sequence[str], json: bool = False) -> None:
        table = bailscope.study.compare(folders)
        show(table.to_string(), json, lambda: table.attrs["studies"])

    parser.examples("compare runs/llama runs/qwen")
    parser.add_argument("folders", metavar="RUN", nargs="+", help="a study's folder")
    parser.add_argument("--json", action="store_true", help="each study's evidence, in numbers")
    parser.set_defaults(run=run)


def convert(parser: Parser) -> None:
    """rewrite directions for another tool, or for bailscope"""

    def run(source: str, destination: str, layers: Sequence[int] = (), **given: Any) -> None:
        files, read_as = bailscope.directions, given.get("read_as")
        found = [files.load(source, layer=each, format=read_as) for each in layers]
        found = found or files.load_layers(source, format=read_as)
        files.export(found, destination, format=given.get("to"))
        print(f"Saved bailscope's layers {[each.layer for each in found]} in {destination}")

    parser.examples("convert mine.safetensors mine.gguf", "convert their.gguf one.pt --layers 12")
    add, formats = parser.add_argument, "bailscope, gguf, tensor, persona_vectors, steering_vectors"
    add("source", metavar="IN", help="a .safetensors, .gguf or .pt file")
    add("destination", metavar="OUT", help="a new file")
    add("--layers", metavar="N", type=int, nargs="+", help="N is block N's input (default: all)")
    add("--from", dest="read_as", metavar="FORMAT", help=f"{formats} (default: by its name)")
    add("--to", metavar="FORMAT", help="likewise, for OUT")
    parser.set_defaults(run=run)


def planted(parser: Parser) -> None:
    """write a tiny model whose mechanism is known, to check the study on"""

    def run(**given: Any) -> None:
        print(f"bailscope study --config {shlex.quote(str(bailscope.planted.write(**given)))}")

    from bailscope.comparison.planted.drawing import NAMES

    parser.examples(
        "planted shared --out demo", "planted --seed 7 --out demo", "study --config demo/study.toml"
    )
    about = f"{', '.join(NAMES)} (default: random)"
    parser.add_argument(
        "kind", metavar="KIND", nargs="?", default="random", choices=NAMES, help=about
    )
    parser.add_argument("--seed", type=int, help="for its weights and items (default: 0)")
    parser.add_argument("--out", metavar="DIR", required=True, help="a new or empty folder")
    parser.set_defaults(run=run)


def analyze(parser: Parser) -> None:
    """statistics from saved results, with no model"""

    def run(json: bool = False, out: str | None = None, **given: Any) -> None:
        show(analysis := bailscope.analysis.analyze(**given), json, analysis.to_dict)
        print(f"Saved in {bailscope.report.save_analysis(analysis, out)}", file=sys.stderr)

    parser.examples(
        "analyze runs/mine",
        "analyze runs/mine --by manner",
        "analyze spice-results --json",
        "analyze mine.csv --outcome left --factor persona --cluster topic",
    )
    add = parser.add_argument
    add("source", metavar="FILE_OR_DIR", help="a run, the SPICE authors' results, or any table")
    add("--json", action="store_true", help="print JSON in place of text")
    add("--out", metavar="DIR", help="for tables and figures (default: runs/analysis-NAME)")
    add("--by", metavar="TAG", help="test whether each edit's effect differs by this tag of items")
    add("--lenient", action="store_true", help="read SPICE answers by their leading YES or NO")
    add("--reference", metavar="LEVEL", help="the level that odds ratios compare with")
    add("--wild-bootstrap", action="store_true", help="add a wild cluster bootstrap")
    add("--mixed", action="store_true", help="add a logit with a random intercept per cluster")
    add("--seed", type=int, help="for resampling (default: 0)")
    add("--encoding", **_ENCODING)
    add = parser.add_argument_group("any other table").add_argument
    repeated: dict[str, Any] = {"action": "append", "metavar": "COLUMN"}
    add("--outcome", metavar="COLUMN", help="0/1, yes/no or true/false")
    add("--factor", metavar="COLUMN", help="whose levels are compared")
    add("--cluster", help="give it twice for two-way clustering", **repeated)
    add("--term", dest="terms", help="a category for the logit to adjust for", **repeated)
    add("--missing", metavar="TEXT", action="append", help="an outcome that is a blank, such as NA")
    parser.set_defaults(run=run)


def judge(parser: Parser) -> None:
    """label a file's replies as refused or not"""
    from bailscope.evals.options import Judging

    def run(json: bool = False, **given: Any) -> None:
        show(judged := bailscope.evals.judge_file(**given), json, judged.to_dict)

    parser.examples(
        "judge replies.csv --out judged.csv",
        "judge replies.csv --chat-judge MY_MODEL --label-column refused",
    )
    add = parser.add_argument
    add(
        "path", metavar="file", help="a table of prompt and completion, an export, a log or a batch"
    )
    add("--out", metavar="FILE.csv", help="save the rows, with `refused` added")
    add("--prompt-column", metavar="NAME", help="default: found by its name")
    add("--reply-column", metavar="NAME", help="default: found by its name")
    add("--label-column", metavar="NAME", help="labels to compare with; 1 = refused")
    add("--encoding", **_ENCODING)
    add("--kinds", action="store_true", help="save whether each refusal is `will not` or `cannot`")
    add(
        "--categories",
        metavar="FILE",
        help="a table of them, for a chat judge to sort refusals into",
    )
    add("--json", action="store_true", help="print the summary as JSON")
    flags.add(parser, Judging)
    parser.set_defaults(run=run)


def data(parser: Parser) -> None:
    """list the public data sets, or download them"""

    def run(names: Sequence[str] = (), all: bool = False) -> None:
        from bailscope.data import public

        if names or all:
            for name in names or public.SETS:
                print(public.fetch(name))
            return
        for source, sets in groupby(public.SETS.values(), lambda each: each.source.repository):
            first, *rest = sets
            print(f"github.com/{source}, by {first.source.credit} ({first.source.licence})")
            for each in first, *rest:
                print(f"  {each.name:<18}{each.about}{'  [on disk]' * each.path.is_file()}")
        print(f"\n`bailscope data NAME` downloads a set into {public.folder()}")

    parser.examples("data", "data spice bailbench")
    parser.add_argument(
        "names", nargs="*", default=[], metavar="NAME", help="download, and print the path"
    )
    parser.add_argument("--all", action="store_true", help="download every set")
    parser.set_defaults(run=run)


def items(parser: Parser) -> None:
    """print a file's items as read, in JSON Lines"""

    def run(file: str, **reading: str) -> None:
        from bailscope.data import public

        for item in bailscope.data.read_items(public.resolve(file), **reading):
            print(dumps(item.to_dict()))

    parser.examples("items prompts.xlsx", "items bailbench")
    parser.add_argument("file", help="a file, or the name of a public set")
    parser.add_argument("--prompt-column", metavar="NAME", help="default: found by its name")
    parser.add_argument("--encoding", **_ENCODING)
    parser.set_defaults(run=run)


def report(parser: Parser) -> None:
    """write the report of a finished run again, or that of a table of trials"""

    def run(folder: str, out: str | None = None) -> None:
        is_run = Path(folder).is_dir() and out is None
        print(bailscope.report.write(folder) if is_run else bailscope.report.of_trials(folder, out))

    parser.examples("report runs/mine", "report trials.parquet --out runs/mine")
    parser.add_argument(
        "folder", metavar="DIR_OR_FILE", help="a run, or a script's table of trials"
    )
    parser.add_argument("--out", metavar="DIR", help="for a table's report (default: under runs/)")
    parser.set_defaults(run=run)
