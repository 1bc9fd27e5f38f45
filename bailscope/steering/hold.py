"""Keep a coordinate of the stream at the value that it has in the unedited model."""

from dataclasses import dataclass, replace

from bailscope.models.engine.rewrites import Rewrite, Stream
from bailscope.steering.ablate import Ablate


@dataclass(frozen=True, eq=False, repr=False)
class Hold(Ablate):
    """Keep the stream's coordinate along a direction at the value that it has with no edit.

    In `edit >> Hold(direction)`, nothing that the edit does can pass through the direction. The
    formula is h + (u·h₀ − u·h)u, where h₀ is the unedited stream at the same token and layer. The
    unedited model runs alongside on the same tokens, which doubles the cost. Called on a tensor, it
    takes and returns the difference h − h₀.
    """

    def rewrites(self, stream: Stream) -> list[Rewrite]:
        return [replace(each, relative=True) for each in super().rewrites(stream)]
