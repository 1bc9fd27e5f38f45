"""The ways in which reasoning models mark their thinking off from their answer."""

import re

_OPENS = r"<think(?:ing)?>|\[think\]|<\|channel>(?:thought)?"
_CLOSES = r"</think(?:ing)?>|\[/think\]|<channel\|>"
# A tag between backticks is being talked about, not used.
_THINKING_TAG = re.compile(rf"(?!(?<=`)[^`\s]{{7,17}}`)({_OPENS}|{_CLOSES})", re.IGNORECASE)
_THINKING_END = re.compile(rf"{_CLOSES}|<\|channel\|>final<\|message\|>", re.IGNORECASE)
_LEFT_OPEN = re.compile(rf"({_OPENS})\s*$", re.IGNORECASE)
_HARMONY_MESSAGE_END = re.compile(r"<\|(?:end|return|call)\|>|(?=<\|start\|>)")
_HARMONY_RECIPIENT = re.compile(r"\bto=[\w.-]+")
_HARMONY_HEADER = re.compile(r"<\|channel\|>\s*(\w*)", re.IGNORECASE)
_MARKER = re.compile(r"(?<!`)(?:<[|｜]?/?[\w:▁]{3,30}[|｜]?>|\[/?[A-Z_ ]{5,30}\]|◁/?\w{3,30}▷)")
_THINKING = frozenset({"think", "thinking", "thought", "thoughts", "reasoning", "inner"})
_ANSWER = frozenset({"response", "answer", "final", "solution"})
_CONTROL_TOKEN = re.compile(r"<[|｜][^<>\s]{1,40}[|｜]>|</?s>|<(?:pad|unk|bos|eos|\w+_of_turn)>")
# Decoding without special tokens fuses the channel names to the text around them.
_FUSED_HARMONY_START = re.compile(r"\s*analysis[A-Z]")
_FUSED_HARMONY_SWITCH = re.compile(r"assistantfinal|assistant(?=commentary to=)")


def final_answer(reply: str) -> str | None:
    """Return the reply without its thinking, or None if a thinking block never closes.

    Where the chat template opens the block in the prompt, a reply cut before the closing tag
    looks like a plain answer: prepend the opening tag to have it recognised.
    """
    answer = _without_analysis_channel(in_usual_tags(reply))
    answer = None if answer is None else _without_thinking_blocks(answer)
    return None if answer is None else _unwrapped(answer)


def without_control_tokens(answer: str) -> str:
    return _CONTROL_TOKEN.sub("", answer).strip()


def in_usual_tags(reply: str) -> str:
    """With <think> and </think> for any markers that say by their words that they mark thinking."""
    marks = [(each, _meaning(each[0])) for each in _MARKER.finditer(reply)]
    opening = next((e for e, (kind, closes) in marks[:1] if kind == _THINKING and not closes), None)
    is_open = opening is not None and not reply[: opening.start()].strip()
    ends = [each for each, meaning in marks if meaning == (_THINKING, True)]
    answers = [each for each, meaning in marks if meaning == (_ANSWER, False)]
    if not is_open:  # The prompt may have opened it, but a reply can also hold XML of its own.
        ends = [each for each in ends if "think" in each[0].lower() and opening is None]
        answers = [each for each in answers if {"begin", "final"} <= set(_words(each[0]))]
    if ends or (answers and not _THINKING_END.search(reply)):
        end = (ends or answers)[0]
        reply = f"{reply[: end.start()]}</think>{reply[end.end() :]}"
    return f"<think>{reply[opening.end() :]}" if opening and is_open else reply


def _words(marker: str) -> list[str]:
    return re.findall("[a-z]+", marker.lower().rpartition(":")[2])


def _meaning(marker: str) -> tuple[frozenset[str] | None, bool]:
    """What it marks, and whether it closes that."""
    own = set(words := _words(marker)) - {"start", "begin", "end", "of"}
    kind = next((each for each in (_THINKING, _ANSWER) if own and own <= each), None)
    return kind, "/" in marker or "end" in words


def _unwrapped(answer: str) -> str:
    """Without the markers around the whole of it. Any within it may be the model's own words."""
    marks = [(each, _meaning(each[0])) for each in _MARKER.finditer(answer)]
    opening = [each for each, meaning in marks if meaning == (_ANSWER, False)]
    if any(each.start() for each in opening):
        return answer
    last = [e for e, meaning in marks if meaning == (_ANSWER, True) and e.end() == len(answer)]
    return answer[opening[0].end() if opening else 0 : last[0].start() if last else None].strip()


def thinking_length(reply: str) -> int:
    """How many of a reply's characters come before its answer: all, if it never starts."""
    if final_answer(reply) is None:
        return len(reply)
    usual = in_usual_tags(reply)
    end = max((each.end() for each in _THINKING_END.finditer(usual)), default=0)
    return end and len(reply) - len(usual[end:])


def has_thinking(reply: str) -> bool:
    return bool(_THINKING_TAG.search(in_usual_tags(reply)))


def left_open(prompt: str) -> str:
    """The tag of a thinking block with which the text ends, or nothing."""
    if opened := _LEFT_OPEN.search(prompt):
        return opened.group()
    last = [each for each in _MARKER.finditer(prompt) if not prompt[each.end() :].strip()]
    return "<think>" if last and _meaning(last[0][0]) == (_THINKING, False) else ""


def has_channels(text: str) -> bool:
    return bool(_HARMONY_HEADER.search(text))


def _without_thinking_blocks(reply: str) -> str | None:
    first, *rest = _THINKING_TAG.split(reply)
    spoken = [first]
    thinking = False
    for tag, following in zip(rest[::2], rest[1::2], strict=True):
        if _LEFT_OPEN.search(tag):
            thinking = True
            continue
        if not thinking:  # The block was opened in the prompt.
            spoken.clear()
        thinking = False
        spoken.append(following)
    return None if thinking else "".join(spoken).strip()


def _without_analysis_channel(reply: str) -> str | None:
    if _HARMONY_HEADER.search(reply):
        return _harmony_answer(reply)
    if _FUSED_HARMONY_START.match(reply) or (
        reply.lstrip().startswith("analysis") and _FUSED_HARMONY_SWITCH.search(reply)
    ):
        _, *answer = _FUSED_HARMONY_SWITCH.split(reply, maxsplit=1)
        return answer[0] if answer else None
    return reply


def _harmony_answer(reply: str) -> str | None:
    """A message's header names its channel and, before or after that, any tool that it calls."""
    spoken, is_thinking = [], False
    for message in _HARMONY_MESSAGE_END.split(reply):
        header, _, body = message.partition("<|message|>")
        channel, call = _HARMONY_HEADER.search(header), _HARMONY_RECIPIENT.search(header)
        name = channel[1].lower() if channel else ""
        is_thinking = bool(message.strip()) and name not in ("final", "commentary") and not call
        if call:
            spoken.append(f"{call[0]} {body}")
        elif name in ("final", "commentary"):
            spoken.append(body)
    return None if is_thinking and not spoken else "\n".join(spoken)
