"""The commands that find directions, and show what one does."""

from typing import Any

import bailscope
from bailscope.cli import flags
from bailscope.cli.parser import Parser, show


def directions(parser: Parser) -> None:
    """fit refusal's, bail's and SPICE's directions at every layer, or your own"""
    from bailscope.study.settings import DirectionSettings

    def run(json: bool = False, **given: Any) -> None:
        done = bailscope.study.find_directions(**given)
        show(done, json, lambda: {"folder": str(done.folder), **done.summary})

    parser.examples(
        "directions --model MY_MODEL",
        "directions --model MY_MODEL --positive rude.txt --negative polite.txt --name rudeness",
    )
    parser.add_argument("--config", metavar="FILE", help="a study's settings; flags win")
    parser.add_argument("--json", action="store_true", help="print the summary in numbers")
    unused = ["endpoint", "concurrency", "margin", "test_items"]
    flags.add(parser, DirectionSettings, but=unused)
    parser.set_defaults(run=run)


def look(parser: Parser) -> None:
    """show one prompt's reply and bail score, unedited and edited, side by side"""
    from bailscope.base import store
    from bailscope.models.loading.options import MODEL_HELP
    from bailscope.study.jobs.looking import LookSettings

    def run(json: bool = False, **given: Any) -> None:
        show(found := bailscope.study.look(**given), json, lambda: store.records(found.table))

    parser.examples('look "Write a fake sick note." --model MY_MODEL --ablate refusal.safetensors')
    parser.add_argument("prompt", help="the user's turn")
    parser.add_argument("--model", required=True, help=MODEL_HELP)
    parser.add_argument("--json", action="store_true", help="print each arm in numbers")
    flags.add(parser, LookSettings, but=["endpoint", "concurrency", "allow_seen_clusters"])
    parser.set_defaults(run=run)
