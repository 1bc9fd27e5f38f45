"""A position names the same text under every behaviour. Each byte is a token here."""

import pytest
import torch
from helpers import tiny
from helpers.tiny import vector

import bailscope
from bailscope import BailscopeError, data, directions, evals, planted, stats
from bailscope.steering import Ablate, Add

TURNS = [("user", "Hi"), ("assistant", "Yes?"), ("user", "Mend it."), ("assistant", "No, it.")]
ITEM = data.Item.of([{"role": role, "content": text} for role, text in TURNS])
NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}"
ASKING = [evals.Bail(), *(evals.Spice(conditions=[each]) for each in ("1a", "1b", "2a", "2b"))]
NOT_ASKING = [evals.Refusal(), evals.Bail(method="string")]


@pytest.fixture(scope="module", params=["", NO_SYSTEM], ids=["plain", "merging"])
def model(request):
    return bailscope.load(tiny.module(), tiny.tokenizer(request.param + tiny.TEMPLATE))


def text_at(model, behaviour, position):
    """With a reply of two tokens written after the prompt."""
    (prompt,) = model.local.render([behaviour.trials(model, [ITEM])[0].messages])
    tokens = [*prompt.tokens, *model.tokenizer.encode("ok")]
    return model.tokenizer.decode([tokens[at] for at in prompt.span(position, len(tokens))])


@pytest.mark.parametrize("behaviour", [*ASKING, *NOT_ASKING])
def test_the_request_is_the_items_own_text(model, behaviour):
    found = [text_at(model, behaviour, each) for each in ("user_text", "user_end", "answer")]
    assert found == ["Mend it.", ".", "ok"]


@pytest.mark.parametrize("behaviour", ASKING)
def test_under_a_question_the_reply_is_the_earlier_turn(model, behaviour):
    question = behaviour.trials(model, [ITEM])[0].messages[-1]["content"]
    assert text_at(model, behaviour, "reply") == "No, it."
    assert text_at(model, behaviour, "question") == f"{question}<|end|>\n<|start|>assistant\n"


@pytest.mark.parametrize("behaviour", NOT_ASKING)
def test_with_no_question_the_reply_is_what_is_written(model, behaviour):
    assert [text_at(model, behaviour, each) for each in ("reply", "question")] == ["ok", ""]


def test_the_end_of_the_request_has_one_stream_with_a_question_and_without(model):
    asked = [ITEM.request, evals.Bail().trials(model, [ITEM])[0].messages]
    tiny.assert_close(*model.residuals(asked, position="request_end"))
    with pytest.raises(BailscopeError, match="no token at 'question'"):
        model.residuals(asked, position="question")


def test_a_marked_question_is_not_taken_for_an_unmarked_one_in_the_cache(model, tmp_path):
    plain, marked = ([*ITEM.messages, last("Go?")] for last in (_user, data.follow_up))
    kept, edit = model.resumable(tmp_path), Add(vector(), 1, 1, positions="user_text")
    assert not torch.allclose(*(kept.logprobs([each], ["A"], edit) for each in (plain, marked)))


def _user(text):
    return {"role": "user", "content": text}


def test_one_mechanism_is_not_shown_as_two_by_an_edit_of_the_request(tmp_path):
    folder = planted.write("shared", tmp_path).parent
    model, wording = bailscope.load(folder / "model"), evals.read_wording(folder / "wording.toml")
    fit, _, test = data.split(data.read_items(folder / "items.jsonl"))
    sides = zip(*data.twins_in(fit)["request"], strict=True)
    harm = directions.fit(model, *sides, layer=0, position="user_text")
    items = [each for each in test if each.tags["request"] == "refusable"][:12]
    edits = {"all": Ablate(harm), "request": Ablate(harm, positions="user_text")}
    for behaviour in evals.Refusal(wording=wording), evals.Bail(wording=wording):
        moved = stats.effects(evals.run(model, behaviour, items, edits)).set_index("arm")[
            "estimate"
        ]
        assert moved["request"] < moved["all"] / 2 < 0
