"""What the stream holds, at each place and layer, when a behaviour is absent."""

from collections import defaultdict
from dataclasses import replace
from functools import cached_property

from jaxtyping import Float
from torch import Tensor

from bailscope.chat.places import Places
from bailscope.chat.prompt import Prompt
from bailscope.comparison import Readings, by_score
from bailscope.data.splits import sample
from bailscope.directions import Direction
from bailscope.steering import Remove
from bailscope.steering.remove import with_baseline

# An error in a mean shifts all items alike, so few are needed.
_ITEMS_AVERAGED = 16


class Baselines:
    """For the two behaviours of a `pair`. A negative class is the lower half of the scores."""

    def __init__(self, readings: Readings, pair: tuple[str, ...]) -> None:
        self.readings, self.pair, self._local = readings, pair, readings.model.local
        self._means: dict[str, Tensor] = {}

    @cached_property
    def prompts(self) -> dict[str, list[Prompt]]:
        """By behaviour, in the order of its trials."""
        asked = {name: self.readings.asked[name] for name in self.pair}
        return {
            name: self._local.render([t.messages for t in each.trials], tools=each.behaviour.tools)
            for name, each in asked.items()
        }

    @cached_property
    def places(self) -> Places:
        tokens = [[each.tokens for each in own] for own in self._by_item.values()]
        return Places.learn(tokens, self._local.chat.markers)

    def means(self, behaviour: str) -> Float[Tensor, "place layer d_model"]:
        if behaviour not in self._means:
            classes, items = by_score(self.readings, behaviour), self.readings.items
            negative = [items[row] for row in classes.rows[~classes.positive]] or items
            prompts = [p for i in sample(negative, _ITEMS_AVERAGED) for p in self._by_item[i.id]]
            layers = self._local.stream.layers(None)
            self._means[behaviour] = self._local.place_means(prompts, self.places, layers)
        return self._means[behaviour]

    def knowing(self, direction: Direction, behaviour: str | None = None) -> Direction:
        """Return the direction with the negative class's means attached, as `Remove` needs. They
        are those of `behaviour`, or else of the behaviour that the direction was derived from."""
        about = direction.provenance
        names = behaviour, about.get("like"), about.get("of"), direction.name, self.pair[-1]
        own = self.means(next(name for name in names if name in self.pair))
        return with_baseline(direction, self.places, own[:, direction.layer])

    def removal(self, direction: Direction, layer: int | None = None) -> Remove:
        return Remove(self.knowing(direction if layer is None else replace(direction, layer=layer)))

    @cached_property
    def _by_item(self) -> dict[str, list[Prompt]]:
        found = defaultdict(list)
        for name, prompts in self.prompts.items():
            for trial, prompt in zip(self.readings.asked[name].trials, prompts, strict=True):
                found[trial.item.id].append(prompt)
        return found
