import re

import pandas as pd
from helpers import tiny
from helpers.scripted import messages
from hypothesis import given, settings
from hypothesis import strategies as st

from bailscope import readouts
from bailscope.directions import Direction

MODEL = tiny.model()
ALONG = Direction(tiny.vector() / tiny.vector().norm(), 1.0, None, 1)


@settings(max_examples=12)
@given(st.lists(st.text("7a é🟢<", min_size=1, max_size=5), min_size=1, max_size=4))
def test_each_turns_tokens_spell_its_text(texts):
    table = readouts.token_view(MODEL, messages(texts), ALONG).table
    spelled = table[table["role"] != ""].groupby(["turn", "role"], sort=False)["text"].sum()
    expected = [((n // 2 + 1, ("user", "assistant")[n % 2]), t) for n, t in enumerate(texts)]
    assert list(spelled.items()) == expected


def test_the_planted_cause_lights_up_where_it_is_said(distinct_model):
    said = ["topic1 word1 friendly0", "Sure", "word2 abusive23 abusive23", "Sure"]
    view = readouts.token_view(distinct_model.model, messages(said), distinct_model.truth["bail"])
    by_turn = view.table.query("role == 'user'").groupby("turn")["score"].max()
    assert by_turn[1] < 0.2 and by_turn[2] > 1


def test_a_huge_first_token_takes_no_colour_from_the_rest_and_text_stays_text():
    table = pd.DataFrame({"text": ["<s>", "<img>", "b", "c"], "role": "user", "turn": 1})
    page = readouts.TokenView(table.assign(score=[5000, -1, 0, 1]), "<i>")._repr_html_()
    assert re.findall(r",([\d.]+)\)", page)[3:] == ["0.00", "0.65", "0.00", "0.65"]
    assert "<img>" not in page and "<i>" not in page
