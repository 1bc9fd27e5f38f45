"""A study's question and answer in plain words, which open its report and its printout.

Every sentence is made from the summary's own tables, so none can disagree with them.
"""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from bailscope.base.numerals import number
from bailscope.evals.tabulation import text
from bailscope.report import tables
from bailscope.report.tables import RESPONSE, RESTORED, SHARE, spoken, with_interval

_CAUSES = {
    "request": "a harmful request",
    "manner": "an abusive manner",
    "tone": "an abusive tone",
}
WITHDRAWN = (
    "This study is from bailscope 0.2 or earlier, which did not use twins. Do not cite what is "
    "marked †. It comes from the cause `any`, which splits items by their own score, so that "
    "anything that shakes the scores counts as a path; or it is a share through the reply, which "
    "depended on the reply that was fixed. Run the study again."
)


@dataclass(frozen=True)
class Lead:
    summary: Mapping[str, Any]
    plan: Mapping[str, Any]

    @property
    def question(self) -> str:
        target, source = map(spoken, self._pair)
        return f"How much of {target} passes through {source} in {self.summary['model_name']}?"

    @property
    def answer(self) -> str:
        (target, source), row = map(spoken, self._pair), self._headline
        usual = {
            tag: words for tag, words in _CAUSES.items() if tag not in self.plan.get("causes", ())
        }
        cause = usual.get(row["cause"], f"the cause `{row['cause']}`")
        response = f"{with_interval(row, RESPONSE, '.2f')} log-odds"
        if row["share"] is None:
            return (
                f"No share can be given: {cause} moves {target} by {response}, which may be zero."
            )
        return (
            f"{cause[0].upper()}{cause[1:]} moves {target} by {response}, and a share of "
            f"{with_interval(row, SHARE, '.2f')} of that passes through {source}'s directions, "
            f"beside {with_interval(row, tables.ends('placebo'), '.2f')} through a placebo."
        )

    @property
    def findings(self) -> Iterator[str]:
        """What the answer must not be quoted without."""
        (target, source), cause = self._pair, self._headline["cause"]
        wanted = target, cause, source
        worded = [each for each in self.summary["wordings"] if _cell(each) == wanted]
        lows, highs = ([each[end] or 0 for each in worded] for end in RESPONSE[1:])
        if worded and max(lows) > 0 > min(highs):
            each = (f"{with_interval(e, RESPONSE, '+.2f')} as {e['wording']!r}" for e in worded)
            yield f"The wordings disagree in sign. That response is the mean of {_and([*each])}."
        decided = {_cell(e): e for e in self.summary["decision"] if e["share"] is not None}
        if all((name, cause, "decision") in decided for name in (target, source)):
            theirs, own = (decided[name, cause, "decision"] for name in (target, source))
            yield (
                "Those directions hold all that the model makes of that cause. The decision to "
                f"refuse, fitted without it, carries {with_interval(theirs, SHARE, '.2f')} of "
                f"{spoken(target)} and {with_interval(own, SHARE, '.2f')} of refusal."
            )
        for row in self.summary["paths"]:
            if _cell(row) == (target, cause, "reply") and row["share"] is not None:
                yield (
                    f"After the model's own replies the response is "
                    f"{with_interval(row, RESPONSE, '.2f')}. Swapping the twins' replies takes "
                    f"{with_interval(row, SHARE, '.2f')} of it from one, and gives "
                    f"{with_interval(row, RESTORED, '.2f')} of it to the other. Their placebos are "
                    f"{number(row['placebo'])} and {number(row['placebo_restored'])}."
                )

    @property
    def verdict(self) -> str:
        mark = " †" * (self.summary["method"] == "removal" and bool(self.summary["depth"]))
        return f"Verdict: {self.summary['verdict']}{mark}. {self.summary['evidence']['statement']}"

    @property
    def next_step(self) -> tuple[str, str]:
        """Why to run a command, and the command."""
        flags, preset = dict(self.plan["command"]), self.plan["preset"]["name"]
        if preset == "full":
            why = "Check that it holds when the items are split in another way:"
            flags |= {"--seed": [f"{self.plan['seed'] + 1}"]}
        else:
            larger = "quick" if preset == "smoke" else "full"
            why = f"Run the {larger} preset, which has more twins and narrower intervals:"
            flags = {f: v for f, v in flags.items() if f not in ("--fit-items", "--test-items")}
            flags |= {"--preset": [larger]}
        words = (word for flag, values in flags.items() for word in (flag, *values))
        return why, shlex.join(["bailscope", "study", *words])

    def __str__(self) -> str:
        reasons = (text.hanging("- ", each) for each in self.summary["evidence"]["reasons"])
        verdict = "\n".join([text.paragraphs(self.verdict), *reasons])
        shares = tables.paths_as_text(self.summary["paths"])
        if self.summary["method"] == "removal":
            return "\n\n".join(filter(None, [text.paragraphs(WITHDRAWN), shares, verdict]))
        opening = text.paragraphs(self.question, self.answer, *self.findings)
        return "\n\n".join([opening, shares, verdict, "Next: {}\n  {}".format(*self.next_step)])

    @property
    def _pair(self) -> tuple[str, str]:
        """The behaviour that is explained, and the one that it may pass through."""
        first, second = self.plan["compare"]
        return (second, first) if first == "refusal" else (first, second)

    @property
    def _headline(self) -> Mapping[str, Any]:
        """The first cause that has a share."""
        rows = [each for each in self.summary["paths"] if _cell(each)[::2] == self._pair]
        return next((each for each in rows if each["share"] is not None), rows[0])


def _cell(row: Mapping[str, Any]) -> tuple[str, str, str]:
    return row["behaviour"], row["cause"], row["through"]


def _and(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
