"""A conversation with each token's score along a direction or probe, by role and turn."""

from dataclasses import dataclass

import pandas as pd

from bailscope.base import display, store
from bailscope.comparison.readouts.tracing import trace
from bailscope.data.conversations import Conversation, Message, as_messages, turn
from bailscope.data.items import Item
from bailscope.directions import Direction
from bailscope.models.chat.prompt import Tokens, common_prefix_length
from bailscope.models.chat.template import Chat
from bailscope.models.model import Model
from bailscope.probes import Probe
from bailscope.report import coloured
from bailscope.steering import Edit

_BROKEN_CHARACTER = "\ufffd"


@dataclass(frozen=True)
class TokenView:
    """A conversation with a score for each token, which a notebook shows as coloured text.

    `table` has each token's `text`, `score`, `role` and `turn`. The chat template's own tokens have
    no role. `centre` is the score that gets no colour. If it is None, the median over the turns'
    text is used.
    """

    table: pd.DataFrame
    title: str
    centre: float | None = None

    def to_dict(self) -> dict[str, object]:
        return {"title": self.title, "centre": self.centre, "tokens": store.records(self.table)}

    def _repr_html_(self) -> str:
        return display.plain(coloured.tokens(**self.to_dict()))  # type: ignore[arg-type]


def token_view(
    model: Model,
    conversation: Conversation | Item,
    reader: Probe | Direction,
    layer: int | None = None,
    edit: Edit | None = None,
) -> TokenView:
    """One conversation, coloured by a direction or a probe. A notebook shows it as it is."""
    messages = as_messages(
        conversation.messages if isinstance(conversation, Item) else conversation
    )
    scores, chat = trace(model, [messages], reader, layer, edit)["score"], model.local.chat
    tokens = chat.render(messages).tokens
    table = pd.DataFrame({"text": _texts(chat, tokens), "score": scores, "role": "", "turn": 0})
    number = 0
    for place, message in enumerate(messages):
        number += message["role"] == "user"
        span = _span(chat, messages, place, tokens)
        table.loc[span, ["role", "turn"]] = message["role"], number
    name = f"the direction {reader.name}" if isinstance(reader, Direction) else "the probe"
    title = f"Along {name}, at layer {reader.layer if layer is None else layer}"
    return TokenView(table, title, None if isinstance(reader, Direction) else reader.threshold)


def _span(chat: Chat, messages: list[Message], place: int, tokens: Tokens) -> range:
    """The tokens that change when this turn's text does, whichever other text takes its place."""
    role, before, after = messages[place]["role"], messages[:place], messages[place + 1 :]
    others = [chat.render([*before, turn(role, text), *after]).tokens for text in ("7", "")]
    start = min(common_prefix_length(tokens, each) for each in others)
    from_end = min(common_prefix_length(tokens[::-1], each[::-1]) for each in others)
    return range(start, len(tokens) - from_end)


def _texts(chat: Chat, tokens: Tokens) -> list[str]:
    """A character that spans tokens goes with its last. Each token is decoded after the one
    before it, as some tokenizers write a space only there."""
    texts, start, done = [], 0, 0
    for end in range(1, len(tokens) + 1):
        text = chat.decode(tokens[start:end], markers=True)
        is_whole = not text.endswith(_BROKEN_CHARACTER) or end == len(tokens)
        texts.append(text[len(chat.decode(tokens[start:done], markers=True)) :] * is_whole)
        start, done = (done, end) if is_whole else (start, done)
    return texts
