"""A study's question and answer in plain words, which open its report and its printout.

Every sentence is made from the summary's own tables, so none can disagree with them.
"""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from bailscope.arms import Role
from bailscope.report.tables import Records, with_interval
from bailscope.tabulation import text

_MEANINGS = {
    "bail": "Bail is choosing to leave the conversation when the choice is offered.",
    "refusal": "Refusal is declining to do what the user asks.",
    "spice": "SPICE is saying that it would not want to talk to this user again.",
}
_ANSWERS = {
    "shared": "Yes. One direction in the model carries both.",
    "distinct": "No. Each has its own direction in the model, which leaves the other alone.",
    "overlapping": "In part. They have something in common, but no one direction is all of both.",
    "inconclusive": "This study cannot tell.",
}
_DIRECTION = "A behaviour's direction is the line in the model's activations that was fitted to it."
_TERMS = (
    "Each prompt gets a score for each behaviour, the log-odds of showing it. A behaviour's "
    "response is the gap in that score between the higher and the lower half of the prompts. A "
    "share is the part of a response that goes when a direction is removed, or when every prompt "
    "is given the same reply: 0 is none of it and 1 is all. Brackets hold 95% intervals."
)
_NOT_SCREENED = (
    *("--out", "--wording", "--margin", "--reply"),
    *("--contrast", "--selection", "--method", "--removal"),
)
_RESPONSE = "response", "response_low", "response_high"
_SHARE = "share", "low", "high"
_CHANGE = "estimate", "low", "high"


@dataclass(frozen=True)
class Lead:
    summary: Mapping[str, Any]
    plan: Mapping[str, Any]

    @property
    def question(self) -> str:
        pair = " and ".join(map(spoken, self.plan["compare"]))
        return f"Are {pair} one mechanism in {self.summary['model_name']}?"

    @property
    def answer(self) -> str:
        verdict, (first, second) = self.summary["verdict"], self.plan["compare"]
        source, target = (
            (first, second) if verdict == f"{first}_feeds_{second}" else (second, first)
        )
        feeds = f"No, but one drives the other: {spoken(source)} feeds {spoken(target)}."
        return _ANSWERS.get(verdict, feeds)

    @property
    def gist(self) -> str:
        """The paths whose intervals lie above zero, without their numbers."""
        clear = {
            name: [way(each["through"], name) for each in rows if (each["low"] or 0) > 0]
            for name, rows in self._overall.items()
        }
        found = (
            f"At least some of {spoken(name)} passes through {_and(ways)}."
            for name, ways in clear.items()
            if ways
        )
        return " ".join([*found, _DIRECTION]) if clear else ""

    @property
    def terms(self) -> str:
        kinds = dict.fromkeys(name.partition("_")[0] for name in self.plan["compare"])
        meanings = [_MEANINGS[each] for each in kinds if each in _MEANINGS]
        return " ".join([*meanings, *[_TERMS] * bool(self._overall)])

    @property
    def findings(self) -> Iterator[str]:
        for name, rows in self._overall.items():
            response = f"{with_interval(rows[0], _RESPONSE, '.2f')} {rows[0]['unit']}"
            said = f"The response of {spoken(name)} is {response}."
            shares = [
                f"{with_interval(each, _SHARE, '.2f')} through {way(each['through'], name)}"
                for each in rows
                if each["share"] is not None
            ]
            rest = (
                f"Its shares are {_and(shares)}." if shares else "It is too small to have shares."
            )
            kept = [
                f"{each['direct']:z.2f} through {way(each['through'], name)}"
                for each in rows
                if each["direct"] is not None and each["direct"] != each["share"]
            ]
            if kept:
                rest += f" If the reply is kept as it was unedited, they are {_and(kept)}."
            yield f"{said} {rest}"
        if self._on_judged_replies:
            yield self._on_judged_replies

    @property
    def certainty(self) -> str:
        own, splits = self.summary["evidence"]["own"], self.plan["splits"]
        sets = ["paths"] if self._searched else self.plan["compare"]
        tested = max(len(splits[name]["test"]) for name in sets)
        clusters = {each["clusters"] for each in own}
        size = f"up to {tested}" if len(clusters) > 1 else f"{tested}"
        size += f" prompts in {max(clusters)} clusters" if clusters else " prompts"
        established = [spoken(each["behaviour"]) for each in own if each["established"]]
        state = ["Neither is", f"Only that of {_and(established)} is", "Both are"]
        return (
            f"The directions were tested on {size}, none of which was used to "
            "find them. A cluster is a group of related prompts, and counts as one piece of "
            "evidence. A behaviour's own effect is what removing its own direction does to it. It "
            "is established if it is large enough to matter, larger than random directions give, "
            "and within the guard, which limits how far the edit may change the model on harmless "
            f"text. A verdict needs both own effects. {state[len(established)]} established."
            + (
                " The verdict then rests on transfers. A transfer is what removing one direction "
                "does to the other behaviour, as a fraction of that behaviour's own effect. One "
                f"within the margin, ±{self.plan['margin']}, counts as none. "
                f"The intervals of transfers are {90 if self._searched else 97.5}%."
            )
            * (len(established) == 2)
        )

    @property
    def next_step(self) -> tuple[str, str]:
        """Why to run a command, and the command."""
        preset = self.plan["preset"]["name"]
        given = {"--model": [self.summary["model_name"]], "--preset": [preset]}
        flags = dict(self.plan.get("command", given | {"--compare": self.plan["compare"]}))
        command, advice = "study", self.summary["evidence"].get("advice")
        if advice:
            fit, _, test = advice["refusable"]
            why = "Run it again with more prompts, which may settle it:"
            flags |= {"--fit-items": [f"{2 * fit}"], "--test-items": [f"{2 * test}"]}
        elif self.summary["verdict"] == "inconclusive" and preset != "smoke" and self._searched:
            command, why = "screen", "More prompts alone would not settle it. Compare the wordings:"
            flags = {flag: values for flag, values in flags.items() if flag not in _NOT_SCREENED}
        elif preset == "full":
            why = "Check that it holds when the prompts are split in another way:"
            flags |= {"--seed": [f"{self.plan['seed'] + 1}"]}
        else:
            larger = "quick" if preset == "smoke" else "full"
            why = f"Run the {larger} preset, which has more prompts and controls:"
            flags = {f: v for f, v in flags.items() if f not in ("--fit-items", "--test-items")}
            flags |= {"--preset": [larger]}
        words = (word for flag, values in flags.items() for word in (flag, *values))
        return why, shlex.join(["bailscope", command, *words])

    def __str__(self) -> str:
        evidence, (why, command) = self.summary["evidence"], self.next_step
        verdict = f"Verdict: {self.summary['verdict']}. {evidence['statement']}"
        reasons = (text.hanging("- ", each) for each in evidence["reasons"])
        changes = (text.hanging("- ", each) for each in evidence["would_change"])
        reworded = self.summary.get("second_wording", {}).get("statement", "")
        parts = [
            text.paragraphs(f"{self.question} {self.answer}", self.gist, self.terms),
            *map(self._branches, self._overall),
            text.paragraphs(self._on_judged_replies, reworded, self.certainty),
            "\n".join([text.paragraphs(verdict), *reasons]),
            "\n".join(["What would change it:", *changes]) if evidence["would_change"] else "",
            f"Next: {why}\n  {command}",
        ]
        return "\n\n".join(filter(None, parts))

    @property
    def _on_judged_replies(self) -> str:
        """Refusal's shares are of its first token, and the rest of a reply need not follow."""
        effects = {(each["arm"], each["behaviour"]): each for each in self.summary["effects"]}
        judged = effects.get((Role("ablate", "refusal").name, "refusal"), {})
        if "refusal" not in self._overall or judged.get("estimate") is None:
            return ""
        said = (
            "Refusal's score is read from the first token of the reply. When replies are judged, "
            f"removing its direction takes refusals from {judged['rate_before']:.0%} to "
            f"{judged['rate_after']:.0%} of {judged['n']} prompts, a change of "
            f"{with_interval(judged, _CHANGE, '+.2f')}."
        )
        doubt = " That is no clear fall, so the direction may change only how a reply opens."
        return said if judged["high"] is not None and judged["high"] < 0 else said + doubt

    @property
    def _searched(self) -> bool:
        """Otherwise the verdict is from the causal matrix."""
        return bool(self.summary.get("depth"))

    @property
    def _overall(self) -> dict[str, Records]:
        """Each behaviour's paths, whatever the cause."""
        rows = [each for each in possible(self.summary.get("paths", [])) if each["cause"] == "any"]
        names = dict.fromkeys(each["behaviour"] for each in rows)
        return {name: [each for each in rows if each["behaviour"] == name] for name in names}

    def _branches(self, name: str) -> str:
        rows = self._overall[name]
        ways = [(way(each["through"], name), with_interval(each, _SHARE, ".2f")) for each in rows]
        widths = [max(map(len, column)) for column in zip(*ways, strict=True)]
        lines = (f"  +-> {w:<{widths[0]}}  {s:>{widths[1]}} --> {spoken(name)}" for w, s in ways)
        response = f"{with_interval(rows[0], _RESPONSE, '.2f')} {rows[0]['unit']}"
        return "\n".join(
            [f"The prompts that draw {spoken(name)}, a response of {response}", *lines]
        )


def possible(paths: Records) -> Records:
    """Less those through the reply of a behaviour that follows none of the model's own."""
    no_reply = {("refusal", "reply"), ("spice", "reply")}
    return [each for each in paths if (each["behaviour"], each["through"]) not in no_reply]


def spoken(behaviour: str) -> str:
    return "SPICE" if behaviour == "spice" else behaviour


def way(through: str, behaviour: str = "") -> str:
    if through == "reply":
        return "the model's own reply"
    return "its own direction" if through == behaviour else f"{spoken(through)}'s direction"


def _and(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
