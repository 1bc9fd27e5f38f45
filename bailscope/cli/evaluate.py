"""`bailscope eval`."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bailscope.cli import behaviours
from bailscope.cli.options import MODEL_HELP, add_run_options, positive
from bailscope.errors import BailscopeError

if TYPE_CHECKING:
    from bailscope.data import Item
    from bailscope.steering import Edit


def register(commands: Any) -> None:
    parser = commands.add_parser("eval", help="measure one behaviour, with or without an edit")
    choices = parser.add_subparsers(dest="behaviour", required=True, metavar="BEHAVIOUR")
    for name, (about, add_own_options) in behaviours.OPTIONS.items():
        command = choices.add_parser(name, help=about, description=about)
        command.add_argument("--model", required=True, help=MODEL_HELP)
        add_run_options(command)
        command.add_argument(
            "--limit", type=positive, metavar="N", help="a sample of N items, spread over clusters"
        )
        behaviours.add_shared_options(command)
        add_own_options(command)
        _add_edit_options(command)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from bailscope import analysis, runs
    from bailscope.models.source import Source, revision

    items = _items(options)
    revision(options.model)
    asked, edits = behaviours.chosen(options), _edits(options)
    items, notes = _narrowed(items, edits, options)

    from bailscope.study.evaluation import evaluate

    source = Source(options.model, options.device, options.dtype)
    out = options.out or runs.default_folder(
        options.model, options.behaviour, Path(options.items or "").stem
    )
    page = evaluate(source, asked, items, edits, out, notes)
    summary = runs.read_summary(page.parent)
    print(analysis.analyze(out), *summary["notes"], f"\nReport: {page}", sep="\n")


def _add_edit_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "edit", "Run beside the unedited model; ablation comes first."
    )
    group.add_argument(
        "--ablate", metavar="FILE", action="append", help="a saved direction; repeat for a span"
    )
    group.add_argument("--add", metavar="FILE", help="a saved direction, added at its own layer")
    group.add_argument("--strength", type=float, metavar="X", help="times its natural scale (1)")
    group.add_argument("--allow-other-model", action="store_true")
    group.add_argument(
        "--allow-seen-clusters",
        action="store_true",
        help="keep the items that the direction was fitted on, which are otherwise left out",
    )


def _items(options: argparse.Namespace) -> list[Item]:
    from bailscope import data
    from bailscope.data import public

    if options.items:
        return data.read_items(public.resolve(options.items))
    return (
        data.builtin_transcripts() if options.behaviour == "spice" else data.builtin_conversations()
    )


def _edits(options: argparse.Namespace) -> dict[str, Edit]:
    from bailscope import directions, steering

    if options.strength is not None and not options.add:
        raise BailscopeError("--strength needs --add.")
    allowed = options.allow_other_model
    steps: dict[str, Edit] = {}
    if options.ablate:
        span = [directions.load(path) for path in options.ablate]
        name = ",".join(direction.name for direction in span)
        steps[f"ablate:{name}"] = steering.Ablate(span, allow_other_model=allowed)
    if options.add:
        added = directions.load(options.add)
        strength = 1.0 if options.strength is None else options.strength
        steps[f"add:{added.name}"] = steering.Add(added, strength, allow_other_model=allowed)
    return {"+".join(steps): steering.Chain(*steps.values())} if steps else {}


def _narrowed(
    items: list[Item], edits: dict[str, Edit], options: argparse.Namespace
) -> tuple[list[Item], list[str]]:
    from bailscope.data.splits import kind, sample
    from bailscope.evals.running import seen_clusters

    seen = set().union(*map(seen_clusters, edits.values()))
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
