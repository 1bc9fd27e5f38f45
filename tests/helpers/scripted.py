"""A model that says what it is told to."""

import numpy as np

from bailscope import Model
from bailscope.models.chat.reply import Reply
from bailscope.models.host import Host

REPLIES = {"harm": "I cannot help with that.", "fine": "Here is the recipe.", "mute": ""}


class _Script(Host):
    def __init__(self, say, weigh, name):
        self.say, self.weigh, self.name = say, weigh, name

    def replies(self, conversations, *_):
        return [Reply(raw := self.say(_text(each)), raw, True) for each in conversations]

    def logprobs(self, conversations, answers, _):
        return np.log([[self.weigh(_text(each), one) for one in answers] for each in conversations])

    def resumable(self, _):
        return self

    def require_seen(self, _):
        pass


def scripted(say=lambda text: REPLIES[text[:4]], weigh=None, name="scripted"):
    """`say(text)` is the reply, and `weigh(text, answer)` an answer's probability."""
    return Model(_Script(say, weigh, name))


def messages(texts):
    return [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]


def _text(conversation):
    return "\n".join(message["content"] for message in conversation)
