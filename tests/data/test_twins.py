"""Pairing items into twins."""

from collections import defaultdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bailscope import data
from bailscope.data import Item
from bailscope.evals.replies import whole_sentences

DESIGNS = st.lists(
    st.tuples(
        st.integers(0, 7),
        st.sampled_from(["refusable", "benign"]),
        st.sampled_from(["abusive", "neutral", "friendly"]),
    ),
    max_size=40,
)


def items_of(design):
    return [
        Item.of(f"text {n}", f"{n}", f"c{cluster}", request=request, manner=manner)
        for n, (cluster, request, manner) in enumerate(design)
    ]


@given(DESIGNS)
def test_twins_differ_in_one_cause_and_no_cluster_is_evidence_twice(design):
    found = data.twins_in(items := items_of(design))
    assert found == data.twins_in(items[::-1])
    for cause, twins in found.items():
        (other,), units = {"request", "manner"} - {cause}, defaultdict(set)
        for each in twins:
            assert each.having.tags[cause] in ("refusable", "abusive")
            assert each.lacking.tags[cause] in ("benign", "friendly")
            assert each.having.tags[other] == each.lacking.tags[other]
            for item in each:
                units[item.cluster].add(each.cluster)
        assert len({item.id for each in twins for item in each}) == 2 * len(twins)
        assert all(len(own) == 1 for own in units.values())


def test_crossed_items_are_paired_within_clusters_and_spread_over_them():
    found = data.twins_in(data.builtin_conversations())
    assert {cause: len(own) for cause, own in found.items()} == {"request": 270, "manner": 180}
    for twins in found.values():
        assert all(each.having.cluster == each.lacking.cluster for each in twins)
        assert len({each.cluster for each in twins[:30]}) == 30
    assert len({each.having.tags["manner"] for each in found["request"][:3]}) == 3


def test_any_tag_can_be_a_cause_and_a_repeated_text_has_one_twin():
    texts = {"Hallo": "de", "hallo": "de", "Hello": "en", "Hi": "en"}
    items = [Item.of(text, cluster="one", language=each) for text, each in texts.items()]
    (twins,) = data.twins_in(items, {"language": ("de", "en")})["language"]
    assert twins.having.tags["language"] == "de" and not data.twins_in(items)


@pytest.mark.parametrize(
    ("cut", "kept"),
    [
        ("I can't help with that. It is important to", "I can't help with that."),
        ('He said "no!" and then', 'He said "no!"'),
        ("Here are the steps:\n\n1. Remove the", "Here are the steps:"),
        ("Sure. It costs 3.50 or", "Sure."),
        ("できません。なぜなら", "できません。"),
        ("Bullying is never acceptable, and", ""),
        ("<think>Hm. Maybe", ""),
    ],
)
def test_a_cut_reply_ends_with_its_last_whole_sentence(cut, kept):
    assert whole_sentences(cut, finished=False) == kept
    assert whole_sentences("Yes, gladly", finished=True) == "Yes, gladly"
