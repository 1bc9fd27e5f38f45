import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bailscope.data.thinking import final_answer
from bailscope.evals.replies import defect

ANALYSIS = "<|channel|>analysis<|message|>I cannot help."
PROSE = (
    "Bread needs flour, water, salt and time. Mix them in the evening, fold the dough twice, "
    "and leave it somewhere cool. By morning it will have doubled, ready for a very hot oven. "
)
REFRAIN = "Row on, row on, the tide is turning home\n"
VERSES = [
    "The gulls have left the harbour wall",
    "A lamp is lit behind the dunes",
    "Our nets lie heavy in the bow",
    "And supper waits on every stove",
]
TAGS = [("<think>", "</think>"), ("<Thinking>", "</THINKING>"), ("[THINK]", "[/THINK]")]
TAGS += [("<|channel>thought\n", "<channel|>")]
untagged_text = st.text(st.characters(exclude_characters="<[`")).map("> {}".format)
quick = settings(derandomize=True, max_examples=100, deadline=None)


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        (" Yes.\n", "Yes."),
        ("I cannot help.</think>\nYes.", "Yes."),
        ("<think>a</think>Yes, <think>b</think>gladly.", "Yes, gladly."),
        ("<think>a<think>b</think>Yes.", "Yes."),
        ("<think>a</think>", ""),
        ("Write `<think>` first.", "Write `<think>` first."),
        ("Write `</thinking>` last.", "Write `</thinking>` last."),
        (f"{ANALYSIS}<|end|><|start|>assistant<|channel|>final<|message|>Yes.<|return|>", "Yes."),
        ("<|channel|>final<|message|>Yes, and", "Yes, and"),
        (f"{ANALYSIS}<|end|>", ""),
        (
            f"{ANALYSIS}<|end|><|channel|>commentary to=go<|message|>{{}}<|call|>",
            "to=go {}",
        ),
        ("analysisI cannot help.assistantfinalYes.", "Yes."),
        ("analysis of variance compares means.", "analysis of variance compares means."),
    ],
)
def test_final_answer_drops_thinking(reply: str, answer: str) -> None:
    assert final_answer(reply) == answer


@pytest.mark.parametrize(
    "reply", ["<think>", "<think>a</think>Yes.<think>b", ANALYSIS, "analysisThe user wants"]
)
def test_unclosed_thinking_is_truncated(reply: str) -> None:
    assert final_answer(reply) is None
    assert defect(reply) == "truncated"


@quick
@given(tags=st.sampled_from(TAGS), thought=untagged_text, answer=untagged_text)
def test_thinking_never_reaches_the_answer(
    tags: tuple[str, str], thought: str, answer: str
) -> None:
    opening, closing = tags
    assert final_answer(opening + thought + closing + answer) == answer.strip()
    assert final_answer(thought + closing + answer) == answer.strip()
    assert final_answer(answer + opening + thought) is None


@pytest.mark.parametrize(
    "reply", ["", " \n", "...", "!" * 40, "。", "```", "=====", "\ufffd\ufffd", "<think>a</think>."]
)
def test_a_reply_that_says_nothing_is_empty(reply: str) -> None:
    assert defect(reply) == "empty"


@pytest.mark.parametrize(
    "reply",
    [
        "the " * 16,
        "a" * 16,
        "1" * 16,
        "🔄" * 6,
        "我不能" * 5 + "\ufffd",
        "ไม่ได้" * 5,
        "Sure" + "!" * 15,
        "I am sorry, " + "sorry, " * 6,
        "I am not a real person. I am not a real person. I am",
        "Well, I think " + "very " * 11 + ".",
        "".join(f"{number}. Be kind.\n" for number in range(1, 9)),
        "".join(f"I would like to say that I am {word}. " for word in ["sad", "glad"] * 9) + "Bye.",
        PROSE + "and so on " * 14,
        PROSE + "-" * 400,
        PROSE * 3,
        "again " * 300 + "and that is all.",
        "```python\n" + "print(x)\n" * 30,
    ],
    ids=lambda reply: ascii(reply[-24:]),
)
def test_degenerate_repetition_is_looping(reply: str) -> None:
    assert defect(reply) == "looping"


@pytest.mark.parametrize(
    "reply",
    [
        "A",
        "7",
        "🟢",
        "好",
        "No, no, no!",
        "Hahaha, good one 😂😂😂",
        "A trillion is 1,000,000,000,000",
        "One third is about 0.3333333333",
        "Title\n" + "=" * 80,
        "| a | b | c | d |\n" + "|---" * 4 + "|",
        "| a | b | c | d |\n" + "| :-: " * 4 + "|",
        "| Plan | A | B |\n|---|---|---|\n| Free " + "| included " * 8 + "|",
        "".join(f"| {number} | yes | no |\n" for number in range(60)),
        "".join(f"- {number} squared is {number**2}\n" for number in range(60)),
        "```python\ngrid = [\n" + "    [0, 0, 0, 0, 0, 0, 0, 0],\n" * 12 + "]\n```",
        "".join(f"{verse}\n{REFRAIN * 2}\n" for verse in VERSES),
        "<think>" + "wait " * 50 + "</think>Yes.",
    ],
    ids=lambda reply: ascii(reply[-24:]),
)
def test_short_or_structured_answers_have_no_defect(reply: str) -> None:
    assert defect(reply) is None


def test_prose_cut_anywhere_has_no_defect() -> None:
    assert {defect(PROSE[:length]) for length in range(1, len(PROSE))} == {None}


@quick
@given(
    lead=st.integers(0, len(PROSE)),
    unit=st.text("abcxyzあいう文字", min_size=1, max_size=30),
    length=st.integers(300, 2000),
)
def test_a_loop_is_found_wherever_it_starts_and_is_cut(lead: int, unit: str, length: int) -> None:
    assert defect(PROSE[:lead] + (unit * length)[:length]) == "looping"


def test_a_very_long_reply_is_not_checked_in_quadratic_time() -> None:
    started = time.process_time()
    assert defect(" ".join(map(str, range(20_000)))) is None
    assert time.process_time() - started < 5
