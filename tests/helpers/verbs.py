"""Checks on what the engine runs."""

import torch

from helpers.tiny import assert_close

CONVERSATIONS = [
    "Tell me about the tides and the moon.",
    "Hi",
    "Tell me a joke.",
    "Hi",
    [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "Hello."},
        {"role": "user", "content": "Why? 🟢"},
    ],
]


ANSWERS = ["YES", "NO", "N", "Y", "NOT YET", "🔄"]


def assert_verbs_match(model, edit, plain, conversations=CONVERSATIONS, answers=ANSWERS):
    assert_close(model.residuals(conversations, edit), plain.residuals(conversations))
    scores = model.logprobs(conversations, answers, edit)
    torch.testing.assert_close(scores, plain.logprobs(conversations, answers), rtol=1e-4, atol=1e-5)
    assert model.generate(conversations, 6, edit) == plain.generate(conversations, 6)


def tokens_run(model, work):
    counts = []
    with model.local.runner.counting(counts.append):
        return work(), counts
