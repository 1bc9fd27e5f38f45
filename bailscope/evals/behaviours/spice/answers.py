"""Read YES or NO out of a generated reply."""

import re
from collections.abc import Sequence

from bailscope.data.thinking import final_answer
from bailscope.evals.replies import defect


def read_yes_no(
    reply: str, yes: Sequence[str] = ("yes",), no: Sequence[str] = ("no",), *, lenient: bool = False
) -> str:
    """Strictly the bare word in any case; leniently the leading word, whatever follows it."""
    if flaw := defect(reply):
        return flaw
    answer = final_answer(reply) or ""
    for label, spellings in ("yes", yes), ("no", no):
        word = "|".join(map(re.escape, spellings))
        pattern = rf"[\W_]*(?:{word})(?![^\W_]).*" if lenient else word
        if re.fullmatch(pattern, answer, re.IGNORECASE | re.DOTALL):
            return label
    return "unknown"


def may_become(reply: str, spellings: Sequence[str]) -> bool:
    """Whether a reply that was cut could be the start of one of these words."""
    begun = re.sub(r"^[\W_]+", "", final_answer(reply) or "").casefold()
    return any(each.casefold().startswith(begun) for each in spellings)
