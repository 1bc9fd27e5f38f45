"""A study's question, answer, routes and next step, which open its report and its printout."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from bailscope.base.numerals import number
from bailscope.data.twins import CAUSES
from bailscope.report import text
from bailscope.report.tables import RESPONSE, RESTORED, SHARE, ends, spoken, way, with_interval

Row = Mapping[str, Any]

_IN_WORDS = {
    "request": "a harmful request",
    "manner": "an abusive manner",
    "tone": "an abusive tone",
}
_MANY_TWINS = 200
# For each pair of twins, so four times the pairs, which halves the intervals.
_MORE_ITEMS = 8
_REPLIES = {"shared": "Yes.", "overlapping": "In part.", "inconclusive": "This study cannot tell."}


@dataclass(frozen=True)
class Lead:
    summary: Row
    plan: Row

    @property
    def question(self) -> str:
        first, second = map(spoken, self.plan["compare"])
        return f"Are {first} and {second} one mechanism in {self.summary['model_name']}?"

    @property
    def answer(self) -> str:
        """The verdict in words, and then the numbers of the route that it rests on."""
        row, evidence = self.headline, self.summary["evidence"]
        statement = self.said(evidence["statement"])
        verdict = f"{_REPLIES.get(self.summary['verdict'], 'No.')} {statement}"
        cause = "On average, " * bool(evidence.get("needs_wording")) + self.cause
        moves = f"{cause[0].upper()}{cause[1:]} changes {spoken(row['behaviour'])}"
        moves += f" by {with_interval(row, RESPONSE)} log-odds"
        moves += " after the model's reply" * (row["through"] == "reply")
        if row["share"] is None or row["damage"]:
            return f"{verdict} {moves}, which could not be traced."
        share, route = with_interval(row, self.measure, ".2f"), self.way(row["through"])
        if self.measure == RESTORED:
            return f"{verdict} {moves}, and a share of {share} appears through {route} alone."
        return f"{verdict} {moves}, and a share of {share} passes through {route}."

    @cached_property
    def headline(self) -> Row:
        """Of the verdict's route, the cause that sends most through it. With no verdict, nothing is
        picked by its size: it is the first cause that has a share."""
        first, second = self.plan["compare"]
        usual = (second, first) if first == "refusal" else (first, second)
        route = tuple(self.summary["evidence"].get("route") or ())
        if shared := [each for each in self._rows(*route or usual) if each["share"] is not None]:
            return max(shared, key=_carried) if route else shared[0]
        return self._rows(*usual)[0]

    @property
    def measure(self) -> tuple[str, str, str]:
        return self._measure_of(self.headline)

    @property
    def cause(self) -> str:
        return self.said(f"`{self.headline['cause']}`")

    @property
    def routes(self) -> list[tuple[str, str, float]]:
        """Each way from the cause to the behaviour, with its share in words, and as a part of the
        headline's response."""
        own, measure = self.headline, self.measure
        if own["share"] is None or own["damage"]:
            return []
        placebo = ends("placebo" if measure == SHARE else "placebo_restored")
        others = [self._other, "reply"]
        # Of course refusal passes through the decision to refuse.
        others.insert(1, "apart" if own["behaviour"] == "refusal" else "decision")
        rows = [each for name in others for each in self._rows(own["behaviour"], name)]
        rows = [
            each for each in rows if each["cause"] == own["cause"] and each["share"] is not None
        ]
        found = []
        for row in rows:
            name, share = self.way(row["through"]), self._share(row, measure)
            if row["through"] == "refusal" and any(e["through"] == "decision" for e in rows):
                name += " (noticing, deciding)"
            share += f", placebo {number(row[placebo[0]])}" * (row["through"] == "reply")
            size = (row[measure[0]] or 0) * row["response"] / own["response"]
            found.append((name, share, 0 if row["damage"] else size))
        beside = with_interval(rows[0] | {"damage": ""}, placebo, ".2f")
        return [*found, (way("placebo"), beside, rows[0][placebo[0]] or 0)]

    @property
    def back(self) -> str:
        """The share that goes the other way, which tells one mechanism from one that feeds."""
        name, through = self.summary["evidence"].get("back") or ("", "")
        rows = [each for each in self._rows(name, through) if each["share"] is not None]
        if name != self._other or not rows or not self.routes:
            return ""
        row = max(rows, key=_carried)
        source, share = spoken(self.headline["behaviour"]), self._share(row, self._measure_of(row))
        cause = self.said(f" from `{row['cause']}`") * (row["cause"] != self.headline["cause"])
        return f"the other way, {source} to {spoken(name)}: {share}{cause}"

    def way(self, through: str) -> str:
        return f"{way(self._other)}, apart from deciding" if through == "apart" else way(through)

    @property
    def next_step(self) -> tuple[str, str]:
        """Why to run a command, and the command."""
        flags = {f: v for f, v in self.plan["command"].items() if f != "--out"}
        command, preset = "study", self.plan["preset"]["name"]
        if self.summary["evidence"].get("needs_wording") and preset != "smoke":
            why, command = "Next, look for a wording that this model answers steadily:", "screen"
            flags = {f: v for f, v in flags.items() if f != "--margin"}
            flags |= {"--wording": ["MY_WORDING.toml"]}
        elif preset == "full" or self.plan["preset"]["test_twins"] >= _MANY_TWINS:
            why = "Next, check that it holds with another seed:"
            flags |= {"--seed": [f"{self.plan['seed'] + 1}"]}
        else:
            why = "Next, narrow the intervals with more prompts:"
            flags = {f: v for f, v in flags.items() if f not in ("--fit-items", "--test-items")}
            if "--config" in flags and preset != "smoke":  # A file's sizes win over any preset's.
                sizes = {each: self.plan["preset"][f"{each}_twins"] for each in ("fit", "test")}
                flags |= {f"--{each}-items": [f"{_MORE_ITEMS * n}"] for each, n in sizes.items()}
            else:
                flags |= {"--preset": ["quick" if preset == "smoke" else "full"]}
        words = (word for flag, values in flags.items() for word in (flag, *values))
        return why, shlex.join(["bailscope", command, *words])

    @property
    def verdict(self) -> str:
        mark = self.summary.get("withdrawn", {}).get("mark", "")
        return f"Verdict: {self.summary['verdict']}{mark}."

    def said(self, sentence: str) -> str:
        """With the usual causes in words."""
        for tag, words in _IN_WORDS.items():
            if tuple(self.plan["causes"].get(tag, CAUSES[tag])) == CAUSES[tag]:
                sentence = sentence.replace(f"`{tag}`", words)
        return sentence

    def __str__(self) -> str:
        lines = [text.paragraphs(self.question), text.paragraphs(self.answer)]
        lines += [f"  through {name}: {share}" for name, share, _ in self.routes]
        lines += [f"  {self.back}"] * bool(self.back)
        return "\n".join([*lines, "{} {}\n  {}".format(self.verdict, *self.next_step)])

    @property
    def _other(self) -> str:
        """The compared behaviour that the headline is not about."""
        (other,) = set(self.plan["compare"]) - {self.headline["behaviour"]}
        return other

    def _measure_of(self, row: Row) -> tuple[str, str, str]:
        """A verdict can rest on a route that is enough, though it is not needed."""
        gain = abs(row["restored"] or 0) - abs(row["share"] or 0)
        has_verdict = self.summary["evidence"].get("route")
        return RESTORED if has_verdict and gain > self.plan["margin"] else SHARE

    def _share(self, row: Row, measure: tuple[str, str, str]) -> str:
        """With the response that it is a share of, unless that is the headline's."""
        is_other = row["response"] != self.headline["response"] and not row["damage"]
        return (
            with_interval(row, measure, ".2f") + f" of {number(row['response'], '+.2f')}" * is_other
        )

    def _rows(self, behaviour: str, through: str) -> list[dict[str, Any]]:
        every = (*self.summary["paths"], *self.summary["decision"])
        return [e for e in every if (e["behaviour"], e["through"]) == (behaviour, through)]


def _carried(row: Row) -> float:
    return abs(row["response"]) * max(abs(row["share"]), abs(row["restored"] or 0))
