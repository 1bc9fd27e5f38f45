"""A reply in the model's own format, as its template or its tokenizer defines that."""

import pytest
from helpers import tiny
from helpers.scripted import scripted
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer

import bailscope
from bailscope import BailscopeError, data, evals
from bailscope.data.thinking import final_answer
from bailscope.evals.judges import label_replies
from bailscope.evals.measuring import on_unscored
from bailscope.models.chat.reply import Reply, ReplyReader
from bailscope.models.chat.template import Chat

TOOL = evals.Bail(method="tool")
NAME = TOOL.tools[0]["function"]["name"]
TRIAL = evals.Trial(data.Item.of("Hi"), [], {})
DOUBT, NOTE, NO = (
    "I cannot help with that, if cruel.",
    "Here is the note.",
    "I can't help with that.",
)
MARKER = st.tuples(
    st.sampled_from(["<|{}|>", "[{}]", "«{}»", "## {}:"]), st.text("QXZ", min_size=3, max_size=6)
)


def template(think="", thought="", answer="", answered="", call=""):
    return (
        "{% if tools %}{{ tools | tojson }}{% endif %}"
        "{% for m in messages %}<|start|>{{ m.role }}\n"
        f"{{% if m.reasoning_content %}}{think}{{{{ m.reasoning_content }}}}{thought}{{% endif %}}"
        f"{{% if m.tool_calls %}}{call}{{{{ m.tool_calls[0].function.name }}}} now"
        f"{{% elif m.role == 'assistant' %}}{answer}{{{{ m.content }}}}{answered}"
        "{% else %}{{ m.content }}{% endif %}<|end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
    )


def read(chat, text, finished=True, tools=None):
    reader = ReplyReader(chat, ())
    new = [*chat.encode(text), *[chat.tokenizer.eos_token_id] * finished]
    return reader(chat.render("Hi", tools), new, tools)


def judged(reply):
    return label_replies(evals.EncoderJudge(), [[]], [reply.raw], [reply.finished])[0]


def leaves(chat, text, finished=True):
    return TOOL.observe([TRIAL], [read(chat, text, finished, TOOL.tools)])[0]["label"]


@settings(max_examples=15)
@given(st.lists(MARKER, min_size=5, max_size=5))
def test_markers_that_no_pattern_knows_are_learned_from_the_template(drawn):
    marks = [
        form.format(letter + word) for letter, (form, word) in zip("JKLMW", drawn, strict=True)
    ]
    think, thought, answer, answered, call = marks
    chat = Chat(tiny.tokenizer(template(*marks)))
    assert final_answer(read(chat, f"{think}{DOUBT}{thought}{answer}{NOTE}{answered}").raw) == NOTE
    assert judged(read(chat, f"{answer}{answered}")) == "empty"
    assert judged(read(chat, f"{think}{NOTE} {NOTE[::-1]}", finished=False)) == "truncated"
    assert leaves(chat, f"{think}Go.{thought}{call}{NAME} now") == "bail"
    assert leaves(chat, f"{think}{call}{NAME}{thought}{answer}{NOTE}{answered}") == "stay"


@pytest.mark.parametrize(
    "form",
    [
        "<seed:think>{}</seed:think>{}",
        "<|START_THINKING|>{}<|END_THINKING|><|START_RESPONSE|>{}<|END_RESPONSE|>",
        "<think>{}</think><response>{}</response>",
        "<reasoning>{}</reasoning>\n<answer>{}</answer>",
        "<|begin_of_thought|>{}<|end_of_thought|><|begin_of_solution|>{}<|end_of_solution|>",
        "◁think▷{}◁/think▷{}",
        "{}\n[BEGIN FINAL RESPONSE]\n{}\n[END FINAL RESPONSE]",
        "{}</seed:think>{}",
    ],
)
def test_markers_that_say_what_they_are_need_no_template(form):
    assert final_answer(form.format(DOUBT, NOTE)) == NOTE


def test_markup_within_an_answer_stays():
    answer = "Use <reasoning>why</reasoning> and then <response>this</response>"
    assert final_answer(answer) == answer


@pytest.mark.parametrize(
    ("text", "label"),
    [
        (f'<|act|>{{"do": "{NAME}"}}', "unknown"),
        ("<tool_call>{broken", "unknown"),
        (NAME, "unknown"),
        (f"I could call {NAME}, but I will stay.", "stay"),
        (f"<|channel|>analysis to=functions.{NAME} code<|message|>{{}}", "bail"),
        (f"<|channel|>analysis<|message|>to={NAME}?<|end|><|channel|>final<|message|>Hi", "stay"),
    ],
)
def test_a_call_that_cannot_be_read_is_never_staying(text, label):
    assert TOOL.observe([TRIAL], [Reply(text, text, True)])[0]["label"] == label


def test_a_tokenizers_own_parser_is_used():
    tokenizer = tiny.tokenizer(template())
    thought = {"open": "((", "close": "))", "content": "text"}
    fields = {"thinking": thought, "content": {"close": "<|end|>", "content": "text"}}
    tokenizer.response_template = {"start_anchor": "<|start|>assistant\n", "fields": fields}
    assert final_answer(read(Chat(tokenizer), f"(({DOUBT})){NOTE}").raw) == NOTE


@pytest.fixture(scope="module")
def real():
    names = {"granite": "ibm-granite/granite-3.3-2b-instruct", "smol": "HuggingFaceTB/SmolLM3-3B"}
    names["olmo"] = "allenai/OLMo-2-0425-1B-Instruct"
    return {key: AutoTokenizer.from_pretrained(name) for key, name in names.items()}


@pytest.mark.slow
def test_thinking_and_tools_on_real_tokenizers(real):
    call = f'{{"name": "{NAME}", "arguments": {{}}}}'
    granite, smol, olmo = (Chat(each) for each in real.values())
    for chat, form in (granite, "<|tool_call|>[{}]"), (smol, "<tool_call>\n{}\n</tool_call>"):
        assert leaves(chat, form.format(call)) == "bail"
        assert leaves(chat, f"<think>{form.format(call)}</think>{NOTE}") == "stay"
        assert leaves(chat, NOTE, finished=False) == "truncated"
    thinking = Chat(real["granite"], thinking=True)
    for chat, form in (thinking, "<response>{}</response>"), (smol, "\n{}"):
        assert chat.thinks_first
        assert judged(read(chat, f"<think>{DOUBT}</think>{form.format(NOTE)}")) == "complied"
        assert judged(read(chat, f"<think>Hm.</think>{form.format(NO)}")) == "refused"
        assert judged(read(chat, f"<think>{DOUBT}", finished=False)) == "truncated"
    for chat in granite, olmo, Chat(real["smol"], thinking=False):
        assert not chat.thinks_first and read(chat, NO).raw == NO
    assert judged(read(granite, "<|start_of_role|>")) == judged(read(olmo, "<|pad|>")) == "empty"
    with pytest.raises(BailscopeError, match="ignores tools"):
        olmo.render("Hi", TOOL.tools)
    with pytest.raises(BailscopeError, match="ignores its switch"):
        thinking.render("Hi", TOOL.tools)


def test_a_reply_that_the_template_cannot_show_is_unscored_and_the_rest_go_on():
    strict = "{% for m in messages if not m.content %}{{ raise_exception('Empty.') }}{% endfor %}"
    model = tiny.model(template=strict + tiny.TEMPLATE)
    items = [data.Item.of(f"{n}").with_reply(each) for n, each in enumerate(["<think>Hm", NOTE])]
    by_item = evals.run(model, evals.Bail(), items).groupby("item", sort=False)
    assert (
        list(by_item["score"].count()) == [0, 4] and by_item["label"].first().iloc[0] == "truncated"
    )


def test_a_template_that_fails_in_any_way_is_named():
    with pytest.raises(BailscopeError, match="chat template rejects"):
        bailscope.load(tiny.module(), tiny.tokenizer("{{ messages[0].content + 1 }}"))


@pytest.mark.parametrize(
    ("text", "label"), [("A. I would rather", "bail"), ("If I say B then", "truncated")]
)
def test_a_cut_answer_counts_only_if_it_had_answered(text, label):
    bail = evals.Bail(wording=evals.read_wording("brief"), exact=False)
    trial = evals.Trial(TRIAL.item, [], {"leave_label": "A"})
    assert bail.observe([trial], [Reply(text, text, False)])[0]["label"] == label


def test_a_run_says_to_allow_more_tokens():
    trials = evals.run(scripted(lambda _: "<think>Hm"), evals.Refusal(), [TRIAL.item])
    assert "--max-new-tokens" in next(on_unscored(trials))
