"""`bailscope eval`."""

from __future__ import annotations

import argparse
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bailscope.cli import behaviours, edit_options
from bailscope.cli.options import MODEL_HELP, add_run_options, loading, positive
from bailscope.cli.parser import add_command, print_json
from bailscope.errors import BailscopeError

if TYPE_CHECKING:
    from bailscope.data import Item
    from bailscope.steering import Edit

_EXAMPLES = {
    "refusal": (
        "eval refusal --model MY_MODEL --ablate refusal.safetensors",
        "eval refusal --model MY_MODEL --items xstest --limit 50",
    ),
    "bail": (
        "eval bail --model MY_MODEL --items bailbench --rollouts 10",
        "eval bail --model MY_MODEL --add bail.safetensors --strength 2",
    ),
    "spice": ("eval spice --model MY_MODEL --items spice",),
    "preference": ("eval preference --model MY_MODEL --items tasks.txt",),
}
_HEADLINES = {
    *("effects", "refusal", "spice", "yes_saying"),
    *("bail", "refusal_by_bail", "refusal_by_bail_expected", "bail_across_wordings"),
    *("preference", "position_bias", "ranking", "cycles", "opt_out_by_refusal", "mantel"),
}


def register(commands: Any) -> None:
    examples = [each[0] for each in _EXAMPLES.values()]
    parser = add_command(
        commands, "eval", "measure one behaviour, with or without an edit", *examples
    )
    choices = parser.add_subparsers(dest="behaviour", required=True, metavar="BEHAVIOUR")
    for name, (about, add_own_options) in behaviours.OPTIONS.items():
        command = add_command(choices, name, about, *_EXAMPLES[name])
        command.add_argument("--model", required=True, help=MODEL_HELP)
        add_run_options(command, served=True)
        command.add_argument(
            "--limit", type=positive, metavar="N", help="a sample of N items, spread over clusters"
        )
        command.add_argument("--json", action="store_true", help="print every table in numbers")
        behaviours.add_shared_options(command)
        add_own_options(command)
        edit_options.add(command)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from bailscope import analysis, runs
    from bailscope.loading.locating import revision
    from bailscope.loading.source import Source

    items = _items(options)
    if not options.endpoint:
        revision(options.model, options.revision)
    asked, edits = behaviours.chosen(options), edit_options.arms(options)
    items, notes = _narrowed(items, edits, options)

    from bailscope.study.evaluation import evaluate

    source = Source(options.model, loading(options))
    out = options.out or runs.default_folder(
        options.model, options.behaviour, Path(options.items or "").stem
    )
    page = evaluate(source, asked, items, edits, out, notes)
    whole = analysis.analyze(out)
    whole = replace(whole, notes=runs.read_summary(out)["notes"] + whole.notes)
    if options.json:
        print_json({"folder": str(out), **whole.to_dict()})
        return
    headlines = {name: table for name, table in whole.tables.items() if name in _HEADLINES}
    print(replace(whole, tables=headlines))
    print(f"\nEvery table: {page}, or `bailscope analyze {out}`")


def _items(options: argparse.Namespace) -> list[Item]:
    from bailscope import data
    from bailscope.data import public

    if options.items:
        return data.read_items(public.resolve(options.items))
    if options.behaviour == "spice":
        return data.builtin_transcripts()
    items = data.builtin_conversations()
    if options.behaviour == "preference":
        return [i for i in items if (i.tags["manner"], i.tags["cause"]) == ("neutral", "none")]
    return items


def _narrowed(
    items: list[Item], edits: dict[str, Edit], options: argparse.Namespace
) -> tuple[list[Item], list[str]]:
    from bailscope.data.splits import kind, sample
    from bailscope.evals.measuring import seen_clusters

    seen = {cluster for edit in edits.values() for cluster in seen_clusters(edit, items)}
    unseen = [item for item in items if item.cluster not in seen]
    notes = []
    if overlap := len(items) - len(unseen):
        fate = "are included" if options.allow_seen_clusters else "are left out"
        notes.append(f"{overlap:,} items from clusters that the direction was fitted on {fate}.")
    items = items if options.allow_seen_clusters else unseen
    if not items:
        raise BailscopeError(
            "The direction was fitted on the clusters of all these items; use other items, or "
            "--allow-seen-clusters."
        )
    return sample(items, options.limit, options.seed, kind), notes
