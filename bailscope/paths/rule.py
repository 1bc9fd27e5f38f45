"""The verdict as a summary of the paths. A removal is measured only if the rule asks for it."""

from collections.abc import Iterable
from typing import NamedTuple

from bailscope import numerals
from bailscope.comparison.evidence import ABOVE, BELOW, INSIDE, UNCLEAR
from bailscope.comparison.rule import INCONCLUSIVE
from bailscope.paths.evidence import OTHER_WORDING, Doubt, Evidence, Transfer
from bailscope.paths.search import EARLY, LATE, STRONGEST, UPSTREAM

_OVERLAP = (
    "The two have a part in common, but no one direction is all of both, and neither behaviour's "
    "direction is written into the other's."
)
_UNSETTLED = "Both directions work, but how far each moves the other behaviour is not settled."


class Decision(NamedTuple):
    name: str
    statement: str
    doubts: list[Doubt]


def decide(evidence: Evidence) -> Decision:
    pair, margin = evidence.pair, evidence.margin
    if doubts := [doubt for name in pair for doubt in evidence.own_doubts(name)]:
        return Decision(INCONCLUSIVE, "An own effect is not established.", doubts)
    upstream = {name: evidence.transfer(name, UPSTREAM, own_reply=True) for name in pair}
    for name, kind in evidence.plan.chosen.items():
        evidence.transfer(name, kind, own_reply=True)
    if all(each.place == INSIDE for each in upstream.values()):
        return _apart(evidence)
    whole = max(margin, 1 - margin)
    is_all = all(each.place == ABOVE and each.low > whole for each in upstream.values())
    partial = [doubt for name in pair if is_all for doubt in _outdone(evidence, name, whole)]
    if is_all and not partial:
        return Decision("shared", "One direction carries both behaviours.", [])
    if not any(each.place == ABOVE for each in upstream.values()):
        return _unsettled(evidence, upstream.values())
    doubts = []
    for source in pair:
        does_feed, needed = _feeds(evidence, source, upstream)
        if does_feed:
            target = evidence.other(source)
            statement = (
                f"The {source} direction moves {target}, which has a later direction of its own "
                f"that leaves {source} alone."
            )
            return Decision(f"{source}_feeds_{target}", statement, [])
        doubts += needed
    if not any(each.highest < whole for each in upstream.values()):
        unclear = [e.against(whole) for e in upstream.values() if e.low <= whole or e.flaw]
        return Decision(INCONCLUSIVE, _UNSETTLED, unclear + partial)
    doubts += [
        Doubt(
            f"Removing {each.removed} does not clearly move {each.behaviour}: {each}. A common "
            "part would show both ways, so this may be feeding that the search could not follow.",
            fit=2,
        )
        for each in upstream.values()
        if not (doubts or each.low > 0)
    ]
    return (
        Decision(INCONCLUSIVE, _UNSETTLED, doubts)
        if doubts
        else Decision("overlapping", _OVERLAP, [])
    )


def _outdone(evidence: Evidence, name: str, whole: float) -> list[Doubt]:
    """Doubt that an early direction is all of a behaviour if a later one does much more."""
    if (name, LATE) not in evidence.plan.removals:
        return []
    early, late = (evidence.own(name, kind).estimate for kind in (UPSTREAM, LATE))
    if early >= whole * late:
        return []
    reason = f"The earliest {name} direction does only {early / late:.2f} of what a later one does."
    return [Doubt(reason, fit=2)]


def _apart(evidence: Evidence) -> Decision:
    """Neither upstream direction moves the other behaviour. Could any other?"""
    strongest = [evidence.transfer(name, STRONGEST) for name in evidence.pair]
    if common_later := [each for each in strongest if each.place == ABOVE]:
        left = (evidence.own(name).over(evidence.shares.response(name)) for name in evidence.pair)
        if any(each.high < 1 - evidence.margin for each in left):
            return Decision("overlapping", _OVERLAP, [])
        reason = (
            f"The early directions are separate, yet removing {common_later[0].removed} moves "
            "both behaviours. It may be only a channel that both answers pass through."
        )
        return Decision(INCONCLUSIVE, _UNSETTLED, [Doubt(reason, OTHER_WORDING)])
    if any(each.place != INSIDE for each in strongest):
        return _unsettled(evidence, strongest)
    doubts = []
    for name in evidence.pair:
        share = evidence.own(name).over(evidence.shares.response(name))
        if not share.low > evidence.margin:
            reason = (
                f"The {name} direction carries only {numerals.estimate(*share)} of its "
                "response, and the rest might be shared."
            )
            doubts.append(Doubt(reason, fit=2, test=2))
    blind_to = max(evidence.layer(name, UPSTREAM) for name in evidence.pair)
    if blind_to > 1 and (common := evidence.common_causes()):
        reason = (
            f"Both may respond to {' and '.join(common)}, and before layer {blind_to} the search "
            "found no direction for one of them, so it could have missed a common one there."
        )
        doubts.append(Doubt(reason, fit=2, test=2))
    if doubts:
        statement = (
            "The directions that were found are separate, but a common one is not ruled out."
        )
        return Decision(INCONCLUSIVE, statement, doubts)
    statement = "Each has a direction of its own, and none at any layer carries both."
    return Decision("distinct", statement, [])


def _feeds(
    evidence: Evidence, source: str, upstream: dict[str, Transfer]
) -> tuple[bool, list[Doubt]]:
    """Whether `source` is shown to feed the other, and else what leaves that open."""
    target = evidence.other(source)
    forward, back = upstream[source], upstream[target]
    if forward.place in (INSIDE, BELOW):
        return False, []
    # Each way of feeding is a list of shares and the places that they must have.
    ways = [[(back, INSIDE)]]
    if evidence.layer(target, UPSTREAM) <= evidence.layer(source, UPSTREAM):
        ways[0].append((evidence.transfer(source, UPSTREAM), INSIDE))  # By the reply alone.
    needed = []
    if _works_late(evidence, target):
        if not evidence.plan.has_both_at(before := evidence.layer(target, LATE) - 1):
            reason = f"Layer {before} lacks a working direction, so feeding could hide there."
            needed.append(Doubt(reason, fit=2))
        late = [(evidence.transfer(name, LATE), INSIDE) for name in (target, source)]
        if all(each.place in (INSIDE, UNCLEAR) for each, _ in late):
            late.append((evidence.transfer(source, EARLY), ABOVE))
            ways.append([*late, (evidence.transfer(target, EARLY), INSIDE)])
    else:
        reason = "No later layer has a working direction for both, to show whether they part."
        needed.append(Doubt(reason, fit=2))
    for way in ([(forward, ABOVE), *each] for each in ways):
        if all(share.place == place for share, place in way):
            return True, []
        if all(share.place in (place, UNCLEAR) for share, place in way):
            needed += [each.against(evidence.margin) for each, _ in way if each.place == UNCLEAR]
    return False, needed


def _works_late(evidence: Evidence, name: str) -> bool:
    """A direction that does nothing would leave the other behaviour alone too."""
    first = min(evidence.layer(each, UPSTREAM) for each in evidence.pair)
    if (name, LATE) not in evidence.plan.removals or evidence.layer(name, LATE) <= first:
        return False
    return evidence.own(name, LATE).over(evidence.own(name)).estimate > 1 / 2


def _unsettled(evidence: Evidence, shares: Iterable[Transfer]) -> Decision:
    doubts = [
        Doubt(f"Removing {each.removed} strengthens {each.behaviour}'s response: {each}.", fit=2)
        if each.place == BELOW
        else each.against(evidence.margin)
        for each in shares
        if each.place in (UNCLEAR, BELOW)
    ]
    return Decision(INCONCLUSIVE, _UNSETTLED, doubts)
