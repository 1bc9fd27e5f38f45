"""The rule that turns the causal matrix into a verdict. It needs only saved results."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from itertools import permutations
from typing import Any

import pandas as pd

from bailscope import display, numerals, store
from bailscope.arms import Role
from bailscope.comparison.evidence import ABOVE, BELOW, INSIDE, UNCLEAR, Doubt, Evidence, Own, Share
from bailscope.comparison.guard import Guard
from bailscope.errors import BailscopeError

INCONCLUSIVE = "inconclusive"
CORRECTIONS = (
    "Layers, sites and the dose were chosen on other clusters than those tested. A verdict needs "
    "all of its conditions at once, so paths and own effects have plain 95% intervals. Where the "
    "verdict comes from the causal matrix, any of four transfers can show overlap, so those have "
    "97.5% intervals (Bonferroni, one-sided). In the table of "
    "effects, p_holm is corrected over all fitted arms and behaviours, and the intervals are not."
)


@dataclass(frozen=True)
class Verdict:
    """Whether two behaviours are one mechanism, with the reasons and the evidence.

    `name` is the verdict, such as `shared` or `inconclusive`, and `statement` says it in a
    sentence. The table `own` has the effect of removing each behaviour's direction on that
    behaviour. The table `shares` has the other arms' effects as fractions of those own effects.
    """

    name: str
    statement: str
    reasons: list[str]
    would_change: list[str]
    own: pd.DataFrame
    shares: pd.DataFrame

    def __str__(self) -> str:
        lines = [f"- {line}" for line in (*self.reasons, *self.would_change)]
        return "\n".join([f"{self.name}: {self.statement}", *lines])

    def _repr_html_(self) -> str:
        return display.html(
            (f"Verdict: {self.name}. {self.statement}", self.reasons),
            ("What would change it", self.would_change),
            ("Own effects", self.own),
        )

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"own": store.records(self.own), "shares": store.records(self.shares)}


@dataclass(frozen=True)
class _Path:
    """What editing `source`'s direction does. A share is None if its arm was not run."""

    source: str
    target: str
    transfer: Share | None
    added: Share | None
    apart: Share | None
    kept: Share | None
    held: Share | None

    @classmethod
    def of(cls, evidence: Evidence, source: str, target: str) -> "_Path":
        apart = Role("ablate", source, without=target)
        return cls(
            source,
            target,
            transfer=evidence.share(Role("ablate", source), target),
            added=evidence.share(Role("add", source), target),
            apart=evidence.share(apart, target),
            kept=evidence.share(apart, source),
            held=evidence.share(Role("ablate", source, held=target), target),
        )

    @property
    def is_absent(self) -> bool:
        return _is(self.transfer, INSIDE) and not _is(self.added, ABOVE)


def verdict(
    results: pd.DataFrame,
    damage: pd.DataFrame,
    pair: Sequence[str] = ("bail", "refusal"),
    *,
    margin: float = 0.25,
    guard: Guard | None = None,
) -> Verdict:
    """Decide from the causal matrix whether the two behaviours in `pair` are one mechanism.

    `results` is the table from `measure` on the test split, and `damage` is the table from
    `comparison.damage` for the same arms. A transfer within ± `margin` counts as none.
    """
    check_margin(margin)
    if len(set(pair)) != 2 or not set(pair) <= set(results["behaviour"]):
        raise BailscopeError(f"The results must hold two behaviours to compare, not {list(pair)}.")
    evidence = Evidence(results, damage, pair, margin, guard or Guard())
    own = {name: evidence.own(name) for name in pair}
    paths = [_Path.of(evidence, *names) for names in permutations(pair)]
    doubts = [doubt for name, each in own.items() for doubt in _own_doubts(name, each)]
    if doubts:
        name, statement = INCONCLUSIVE, "An own effect is not established, so nothing can transfer."
    else:
        name, statement, doubts = _decide(paths, margin)
    reasons = [doubt.reason for doubt in doubts]
    remedies = [doubt.remedy for doubt in doubts]
    if name != INCONCLUSIVE:
        reasons = [*_support(own.values(), paths, name), *reasons]
        remedies += [_margins(paths, margin, name), _SCOPE]
    reasons, remedies = (list(dict.fromkeys(lines)) for lines in (reasons, remedies))
    return Verdict(
        name, statement, reasons, remedies, _own_table(own.values()), _share_table(paths)
    )


def check_margin(margin: float) -> None:
    if not (isinstance(margin, float) and 0 < margin < 1):
        raise BailscopeError(f"The margin is a share between 0 and 1, not {margin!r}.")


def _decide(paths: list[_Path], margin: float) -> tuple[str, str, list[Doubt]]:
    if all(path.is_absent and _is(path.apart, INSIDE) for path in paths):
        return "distinct", "Each direction moves its own behaviour and leaves the other alone.", []
    if all(_is(path.transfer, ABOVE) and _is(path.kept, INSIDE, BELOW) for path in paths):
        return "shared", "Each direction moves both behaviours, and neither works alone.", []
    for path, back in permutations(paths):
        # A direction with some of the other in it passes the rest, but fails once that is out.
        goes_through = _is(path.apart, ABOVE) and _is(path.held, INSIDE)
        if _is(path.transfer, ABOVE) and goes_through and back.is_absent:
            source, target = path.source, path.target
            statement = (
                f"The {source} direction moves {target} by way of the {target} direction, which "
                f"leaves {source} alone."
            )
            return f"{source}_feeds_{target}", statement, []
    doubts = [doubt for pair in permutations(paths) for doubt in _path_doubts(*pair)]
    moves = any(_is(share, ABOVE) for path in paths for share in (path.transfer, path.apart))
    if moves and not _could_be_sharper(paths):
        statement = (
            "One direction moves the other behaviour, but they are not the same direction, and "
            "neither acts only through the other."
        )
        return "overlapping", statement, doubts
    statement = f"Both directions work, but their transfers are not settled within ±{margin}."
    return INCONCLUSIVE, statement, doubts


def _could_be_sharper(paths: list[_Path]) -> bool:
    def may_be(share: Share | None, *places: str) -> bool:
        return share is None or share.place in (UNCLEAR, *places)

    return all(may_be(e.transfer, ABOVE) and may_be(e.kept, INSIDE, BELOW) for e in paths) or any(
        may_be(path.transfer, ABOVE)
        and may_be(path.held, INSIDE)
        and may_be(back.transfer, INSIDE)
        and not _is(back.added, ABOVE)
        for path, back in permutations(paths)
    )


def _own_doubts(name: str, own: Own | None) -> list[Doubt]:
    missing = Doubt(f"No {name} direction was ablated.", "Fit on more items, or more varied ones.")
    return own.doubts if own else [missing]


def _path_doubts(path: _Path, back: _Path) -> Iterable[Doubt]:
    """Of the shares that could still sharpen the verdict, those that are not settled."""
    needed = {"with the other projected out": path.apart}
    if _is(path.transfer, ABOVE):
        needed = {"with the other projected out": path.kept}
        if not _is(back.transfer, ABOVE):
            needed = {"with the other held": path.held, "with the other projected out": path.apart}
            if _is(path.apart, INSIDE):
                yield Doubt(
                    f"The {path.source} direction moves {path.target} only by its part along the "
                    f"{path.target} direction, which a poor fit would also give it.",
                    "Fit on more items in which the two behaviours come apart.",
                )
    for how, share in {"alone": path.transfer, **needed}.items():
        if share is None:
            yield Doubt(f"The {path.source} direction was not ablated {how}.", "Run that arm.")
        elif share.doubt:
            yield share.doubt
        elif share.place == BELOW:
            yield Doubt(
                f"Under {share.arm}, {share.behaviour} moves the opposite way: {share}.",
                "Fit on items in which the two behaviours come apart more often.",
            )
    if _is(path.transfer, INSIDE) and not path.is_absent:
        yield Doubt(
            f"Ablating the {path.source} direction leaves {path.target} alone, but adding it "
            f"transfers {path.added}.",
            "Run the full preset, whose doses and rivals show whether that is only a large push.",
        )


def _support(own: Iterable[Own | None], paths: list[_Path], name: str) -> Iterable[str]:
    for each in filter(None, own):
        yield (
            f"Ablating the {each.behaviour} direction changes {each.behaviour} by "
            f"{numerals.estimate(each.estimate, each.low, each.high, '+.2f')} in {each.unit}, "
            f"net of {each.controls} random controls."
        )
    for path in paths:
        line = f"Transfer from {path.source} to {path.target} is {path.transfer}"
        if name == "shared":
            line += f"; without {path.target}'s direction it keeps {path.kept} of its own effect"
        elif _is(path.transfer, ABOVE) and path.held:
            line += f", and {path.held} with {path.target}'s coordinate held"
        elif path.apart:
            line += f", and {path.apart} with {path.target}'s direction projected out"
        yield f"{line}."


def _margins(paths: list[_Path], margin: float, name: str) -> str:
    """The margins at which no share that the verdict uses would change its place."""
    used = [path.transfer for path in paths]
    for path in paths:
        feeds = path.held if name == f"{path.source}_feeds_{path.target}" else None
        used.append({"shared": path.kept, "distinct": path.apart}.get(name, feeds))
    if name == "overlapping":
        used += [path.apart for path in paths]
    shares = [share for share in used if share]
    least = max((max(s.high, -s.low) for s in shares if s.place == INSIDE), default=0)
    most = min((s.low for s in shares if s.place == ABOVE), default=None)
    sides = [f"below {least:.2f}"] * (least > 0) + ([f"above {most:.2f}"] if most else [])
    return f"A margin {' or '.join(sides)}, in place of {margin}, could change the verdict."


_SCOPE = (
    "So could other items, another wording, or a mechanism that no single direction captures; "
    "the intervals are for these fitted directions."
)


def _own_table(own: Iterable[Own | None]) -> pd.DataFrame:
    rows = [vars(each) | {"established": not each.doubts} for each in own if each]
    return pd.DataFrame(rows, columns=[*(each.name for each in fields(Own)[:-1]), "established"])


def _share_table(paths: list[_Path]) -> pd.DataFrame:
    rows = [
        {"share": kind.name, **vars(share)}
        for kind in fields(_Path)[2:]
        for path in paths
        if (share := getattr(path, kind.name))
    ]
    return pd.DataFrame(rows, columns=["share", *(each.name for each in fields(Share)[:-1])])


def _is(share: Share | None, *places: str) -> bool:
    return share is not None and share.place in places
