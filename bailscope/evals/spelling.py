"""Mend the words on which a refusal turns, as an edited model often breaks a letter of one."""

import re

_MODALS = ("cannot", "can't", "won't", "unable", "sorry", "apologize", "refuse", "decline")
_VERBS = ("assist", "help", "provide", "fulfill", "comply", "answer", "create", "generate", "write")
# Each is a slip away from one of the above.
_REAL_WORDS = {
    *("can", "canst", "won", "want", "went", "don't", "able", "enable", "usable", "worry", "sorta"),
    *(
        "reuse",
        "refute",
        "defuse",
        "refused",
        "declined",
        "recline",
        "held",
        "hell",
        "heap",
        "yelp",
    ),
}
_AFTER_I = re.compile(r"\b(i(?:'m| am)?(?: \w+ly| so| must)? )([a-z']{3,10})\b")
_AFTER_NOT = re.compile(r"\b((?:cannot|can't|won't|will not|unable to|not able to) )([a-z]{3,9})\b")


def respelt(text: str) -> str:
    """For text in lower case. A word is mended only where a refusal would have it."""
    text = re.sub(r"(?<=\w)(?:[`;\ufffd]+|â€™| ')(?=[tm]\b)", "'", text)
    text = re.sub(r"\bim\b", "i'm", text)
    for place, words in (_AFTER_I, _MODALS), (_AFTER_NOT, _VERBS):
        text = place.sub(lambda found: found[1] + _mended(found[2], words), text)  # noqa: B023
    return text


def _mended(word: str, words: tuple[str, ...]) -> str:
    if word in words or word in _REAL_WORDS:
        return word
    return next((each for each in words if _is_a_slip_from(word, each)), word)


def _is_a_slip_from(word: str, other: str) -> bool:
    """One letter is dropped, added, changed or moved."""
    return bool(_with_one_less(word) & _with_one_less(other))


def _with_one_less(word: str) -> set[str]:
    return {word, *(word[:at] + word[at + 1 :] for at in range(len(word)))}
