"""What a run found, in the sentences that open its report and its printout."""

from collections.abc import Iterator, Mapping
from typing import Any

from bailscope.evals.tabulation.result import Analysis
from bailscope.report import job_tables, tables
from bailscope.report.tables import RESPONSE, RESTORED, SHARE, spoken, with_interval
from bailscope.stats.arms import Role

Summary = Mapping[str, Any]

_MOST_SENTENCES = 4


def of(summary: Summary, analysis: Analysis | None = None) -> list[str]:
    said = list(_BY_KIND.get(summary["kind"], lambda _: ())(summary))
    if not said and analysis:
        said = [line for e in analysis.parts.values() if e.answer for line in e.answer(e.rows)]
    rest = [f"The tables have {len(said) - _MOST_SENTENCES} more."] * (len(said) > _MOST_SENTENCES)
    return said[:_MOST_SENTENCES] + rest


def _eval(summary: Summary) -> Iterator[str]:
    effects = tables.at_one_dose(summary["effects"]) or summary["effects"]
    for row in (each for each in effects if not Role.of(each).is_control):
        settings = (f" ({row[name]})" for name in tables.varying_settings(effects) if row[name])
        what, beside = spoken(row["behaviour"]) + "".join(settings), tables.at_random(row, effects)
        if row["damage"]:
            yield (
                f"The edit {row['arm']} damages the model ({row['damage']}), so its change in "
                f"{what} is no finding."
            )
        else:
            controls = f"where random directions give {beside}" if beside else "and had no control"
            yield f"The edit {row['arm']} changes {what} by {_change(row)}, {controls}."


def _sweep(summary: Summary) -> Iterator[str]:
    cells = [each for each in summary["effects"] if each["control"] is None]
    for name in dict.fromkeys(each["behaviour"] for each in cells):
        own = [each for each in cells if each["behaviour"] == name]
        broken = sum(bool(each["damage"]) for each in own)
        aside = f" Of the {len(own)} edits, {broken} damage the model and do not count." * bool(
            broken
        )
        if clear := list(filter(tables.stands_out, own)):
            best = max(clear, key=lambda each: abs(each["estimate"]))
            edit = "{edit} {direction} at layer {layer}, position {position}, strength {strength:g}"
            most = f"The largest change in {spoken(name)} is {_change(best)}"
            yield f"{most}, from the edit: {edit.format(**best)}.{aside}"
        else:
            yield f"No edit is shown to change {spoken(name)} more than a random one does.{aside}"


def _directions(summary: Summary) -> Iterator[str]:
    found = [f"For {e['name']}, use layer {e['layer']}. {e['why']}" for e in summary["directions"]]
    yield from found or ["No direction was found."]


def _patching(summary: Summary) -> Iterator[str]:
    top = (ranked := job_tables.patched(summary["effects"]))[0]
    moves = (
        f"`{top['cause']}` changes {top['behaviour']} by {with_interval(top, RESPONSE)} log-odds"
    )
    if top["share"] is None:
        yield f"There is no clear effect to locate: the cause {moves}."
        return
    among = "" if top["sample"] == "all" else f" of the {len(ranked)} patched exactly"
    goes, appears = (with_interval(top, keys, ".2f") for keys in (SHARE, RESTORED))
    yield (
        f"The cause {moves}, and the strongest single site{among} is {job_tables.site(top)}, where "
        f"a patch removes a share of {goes} and restores {appears}."
    )


def _methods(summary: Summary) -> Iterator[str]:
    if best := next((each for each in summary["ranking"] if each["within_guard"]), None):
        change = f"{with_interval(best, tables.ends('own'))} in {best['own_unit']}"
        yield f"Of the methods that do no damage, {best['method']} comes first, with {change}."
    else:
        yield "No method gave a direction that does no damage."


def _checkpoints(summary: Summary) -> Iterator[str]:
    for row in summary["changes"]:
        span = f"From {summary['checkpoints'][0]['checkpoint']} to {row['checkpoint']}"
        yield f"{span}, {spoken(row['behaviour'])} changes by {_change(row)}."


def _disagreements(summary: Summary) -> Iterator[str]:
    cells = job_tables.cells(summary["prompts"])
    counts = " and ".join(f"{len(cells[cell])} get {cell}" for cell in job_tables.CELLS[:2])
    yield f"Of {len(summary['prompts'])} prompts, {counts}."


def _change(row: Summary) -> str:
    return f"{with_interval(row)} in {row['unit']}"


_BY_KIND = {
    "eval": _eval,
    "sweep": _sweep,
    "directions": _directions,
    "patching": _patching,
    "methods": _methods,
    "checkpoints": _checkpoints,
    "disagreements": _disagreements,
}
