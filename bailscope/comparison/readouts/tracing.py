"""A probe's score at every token, and how far it falls before the answer: the cliff."""

from dataclasses import replace
from itertools import accumulate

import pandas as pd

from bailscope.base.errors import BailscopeError
from bailscope.data.items import Item
from bailscope.data.thinking import thinking_length
from bailscope.directions import Direction
from bailscope.directions.fitting import Examples
from bailscope.models.activations import conversations
from bailscope.models.chat.prompt import Prompt
from bailscope.models.model import Model
from bailscope.probes import Probe
from bailscope.steering import Edit
from bailscope.steering.edit import check_fit


def trace(
    model: Model,
    examples: Examples,
    reader: Probe | Direction,
    layer: int | None = None,
    edit: Edit | None = None,
) -> pd.DataFrame:
    """Score every token of each conversation with a probe or a direction.

    The table has a row for each token, with its `item`, `index`, `text`, `part` and `score`. The
    `part` is `prompt` or, within a final assistant turn, `thinking` or `answer`. A direction's
    score is the stream's coordinate along it. `layer` defaults to the reader's own. A conversation
    that is not an `Item` has its number in the list under `item`.
    """
    if isinstance(examples, str):
        raise BailscopeError("Give a list of conversations; wrap a single one in a list.")
    if isinstance(reader, Direction):
        vector, bias = reader.vector, 0.0
        check_fit(reader, model.local.stream, False)
    else:
        vector, bias = reader.weights, reader.bias
        reader.require_fit(model.local.stream)
    if (layer := reader.layer if layer is None else layer) is None:
        raise BailscopeError("This probe does not know its layer: give layer=.")
    prompts, rows = model.local.render(conversations(examples)), []
    scores = (model.local.along(prompts, edit, layer, vector) + bias).tolist()
    for number, (example, prompt) in enumerate(zip(examples, prompts, strict=True)):
        name = example.id if isinstance(example, Item) else str(number)
        texts = [model.local.chat.decode([token], markers=True) for token in prompt.tokens]
        tokens = zip(texts, _parts(model, prompt, texts), scores[number], strict=False)
        rows += [(name, index, *token) for index, token in enumerate(tokens)]
    return pd.DataFrame(rows, columns=["item", "index", "text", "part", "score"])


def cliffs(traced: pd.DataFrame) -> pd.DataFrame:
    """Return how far each item's score falls during its reply, from the table of `trace`.

    The `cliff` is the `peak` score minus the `final` one. Both are taken between the prompt's last
    token and the end of the thinking, or the end of the answer if there is no thinking. An item
    with no reply is left out.
    """
    rows = []
    for item, tokens in traced.groupby("item", sort=False):
        part = "thinking" if (tokens["part"] == "thinking").any() else "answer"
        if len(reply := tokens[tokens["part"] == part]):
            own = tokens.set_index("index").loc[reply["index"].min() - 1 : reply["index"].max()]
            peak, final = own["score"].max(), own["score"].iloc[-1]
            rows.append((item, part, own["score"].idxmax(), peak, final, peak - final))
    return pd.DataFrame(rows, columns=["item", "part", "peak_index", "peak", "final", "cliff"])


def _parts(model: Model, prompt: Prompt, texts: list[str]) -> list[str]:
    opening = model.local.chat.open_thinking(replace(prompt, tokens=prompt.tokens[: prompt.length]))
    reply = texts[prompt.length :]
    thought = thinking_length(opening + "".join(reply))
    starts = list(accumulate(map(len, reply), initial=len(opening)))[:-1]
    return ["prompt"] * prompt.length + ["thinking" if at < thought else "answer" for at in starts]
