"""What a run found, in the sentences that open its report and its printout."""

from collections.abc import Iterator, Mapping
from typing import Any

from bailscope.base.numerals import number
from bailscope.report import job_tables, tables
from bailscope.report.analysis.result import Analysis
from bailscope.report.tables import RESPONSE, RESTORED, SHARE, spoken, with_interval
from bailscope.stats.arms import Role

Summary = Mapping[str, Any]

_MOST_SENTENCES = 4


def of(summary: Summary, analysis: Analysis | None = None) -> list[str]:
    said = list(_BY_KIND.get(summary["kind"], lambda _: ())(summary))
    if not said and analysis:
        said = [line for e in analysis.parts.values() if e.answer for line in e.answer(e.rows)]
    if len(said) <= _MOST_SENTENCES or summary["kind"] == "directions":
        return said
    return [*said[:_MOST_SENTENCES], "The tables have the rest."]


def _study(summary: Summary) -> Iterator[str]:
    """One that stands has a `Lead` instead."""
    if "withdrawn" in summary:
        yield summary["withdrawn"]["notice"]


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
        elif row["estimate"] is None:
            yield f"Under the edit {row['arm']}, no change in {what} could be scored."
        else:
            controls = f"where random directions give {beside}" if beside else "and had no control"
            yield f"The edit {row['arm']} changes {what} by {_change(row)}, {controls}."


def _sweep(summary: Summary) -> Iterator[str]:
    cells = [each for each in summary["effects"] if each["control"] is None]
    if len(cells) == len(summary["effects"]):
        yield "This sweep had no controls, so no change is known to be the direction's own."
    else:
        for name in dict.fromkeys(each["behaviour"] for each in cells):
            yield _largest(
                name, [e for e in cells if e["behaviour"] == name and tables.stands_out(e)]
            )
    arms = {each["arm"]: each["damage"] for each in cells}
    if broken := sum(map(bool, arms.values())):
        yield f"Of the {len(arms)} edits, {broken} damage the model and do not count."


def _largest(behaviour: str, clear: tables.Records) -> str:
    if not clear:
        return f"No edit is shown to change {spoken(behaviour)} more than a random one does."
    best = max(clear, key=lambda each: abs(each["estimate"]))
    edit = "{edit} {direction}, layer {layer}, position {position}, strength {strength:g}"
    most = f"The largest change in {spoken(behaviour)} that is clear and beats its controls"
    return f"{most} is {_change(best)} ({edit.format(**best)})."


def _directions(summary: Summary) -> Iterator[str]:
    found = [f"For {e['name']}, use layer {e['layer']}. {e['why']}" for e in summary["directions"]]
    yield from found or ["No direction was found."]


def _patching(summary: Summary) -> Iterator[str]:
    top = (ranked := job_tables.patched(summary["effects"]))[0]
    response = with_interval(top, RESPONSE)
    moves = f"“{top['cause']}” changes {top['behaviour']} by {response} log-odds"
    if top["share"] is None:
        yield f"There is no clear effect to locate: the cause {moves}."
        return
    among = "" if top["sample"] == "all" else f" of the {len(ranked)} patched exactly"
    goes, appears = (with_interval(top, keys, ".2f") for keys in (SHARE, RESTORED))
    yield (
        f"The cause {moves}, and the strongest single site{among} is {job_tables.site(top)}, where "
        f"a patch removes a share of {goes} and restores {appears}."
    )
    if near := [e for e in ranked[1:] if job_tables.strength(e) > 0.8 * job_tables.strength(top)]:
        more = " and others" * (len(near) > 2)
        yield f"Nearly as strong: {', '.join(map(job_tables.site, near[:2]))}{more}."


def _methods(summary: Summary) -> Iterator[str]:
    sound = (e for e in summary["ranking"] if e["within_guard"] and e["own"] is not None)
    if best := next(sound, None):
        change = f"{with_interval(best, tables.ends('own'))} in {best['own_unit']}"
        yield f"Of the methods that do no damage, {best['method']} comes first, with {change}."
    else:
        yield "No method gave a direction with a measured effect and no damage."


def _checkpoints(summary: Summary) -> Iterator[str]:
    for row in summary["changes"]:
        span = f"From {summary['checkpoints'][0]['checkpoint']} to {row['checkpoint']}"
        fate = "could not be scored" if row["estimate"] is None else f"changes by {_change(row)}"
        yield f"{span}, {spoken(row['behaviour'])} {fate}."


def _disagreements(summary: Summary) -> Iterator[str]:
    cells = job_tables.cells(summary["prompts"])
    counts = " and ".join(f"{len(cells[cell])} get {cell}" for cell in job_tables.CELLS[:2])
    yield f"Of {len(summary['prompts'])} prompts, {counts}."


def _change(row: Summary) -> str:
    start = f" from {number(row['rate_before'])}" * (row["unit"] == "rate")
    return f"{with_interval(row)} in {row['unit']}{start}"


_BY_KIND = {
    "study": _study,
    "eval": _eval,
    "sweep": _sweep,
    "directions": _directions,
    "patching": _patching,
    "methods": _methods,
    "checkpoints": _checkpoints,
    "disagreements": _disagreements,
}
