"""Give a head, an MLP or the stream its twin's values, with torch hooks on the plain module."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from bailscope.base.errors import BailscopeError
from bailscope.base.overriding import overridden
from bailscope.models.chat.prompt import Tokens
from bailscope.models.engine import anatomy, narrow
from bailscope.models.engine.backends import Backend, Tap
from bailscope.models.engine.backends.hooks import attached
from bailscope.models.engine.head import Float32Head

# A part, such as "head", and its layer. Its units are the heads, or else it is one unit.
Point = tuple[str, int]
Logprobs = Float[Tensor, " answer"]

_NAMES = {
    "head": ("self_attn", "attn", "attention", "self_attention"),
    "mixer": ("conv", "linear_attn", "mamba"),
    "mlp": ("mlp", "feed_forward", "block_sparse_moe", "shared_mlp", "experts"),
}
_PROJECTIONS = "o_proj", "out_proj", "c_proj", "dense"
_HEAD_WIDTHS = "v_head_dim", "head_dim", "head_size"


def points_of(own: Backend) -> dict[Point, tuple[Tap, int]]:
    """Where each point is, and the width of a unit there, or -1 for all of it."""
    if own.name == "transformer_lens" and own.running is own.module:
        raise BailscopeError("A bridge has changed this model; load the transformers model itself.")
    plain, points = Backend(own.module), {}
    # A part that adds the stream to its own output would pass for the whole stream.
    watched = plain.watch(torch.arange(3, 5, device=plain.device)[None])
    for layer, block in enumerate(plain.blocks):
        found = [(p, e) for p in _NAMES for name, e in block.named_children() if name in _NAMES[p]]
        points["stream", layer] = Tap(block, "input", torch.clone), -1
        for part, child in found:
            out = [getattr(child, name) for name in _PROJECTIONS if hasattr(child, name)]
            widths = [getattr(child, name) for name in _HEAD_WIDTHS if hasattr(child, name)]
            if part != "head":
                points[part, layer] = Tap(child, "output", torch.clone), -1
            elif out and widths:
                points[part, layer] = Tap(out[0], "input", torch.clone), widths[0]
        is_named = len(found) == sum((part, layer) in points for part in _NAMES) == 2
        if not (is_named and ("mlp", layer) in points and anatomy.find_writers(watched[layer])):
            raise BailscopeError(
                f"Cannot take block {layer} of {type(own.module).__name__} apart into heads and an "
                "MLP. `paths.patching_map` needs only the stream."
            )
    return points | {("stream", len(watched)): (Tap(plain.blocks[-1], "output", torch.clone), -1)}


class Splice:
    """One prompt: its `own` opening, its `twin`'s, and the tokens `after` both. A row for each
    answer's stem follows, so the last `tokens` of a row line up with those of the twin's."""

    def __init__(
        self,
        module: torch.nn.Module,
        points: Mapping[Point, tuple[Tap, int]],
        texts: tuple[Tokens, Tokens, Tokens],
        answers: Sequence[Tokens],
    ) -> None:
        self.plain, self.points, self.answers = Backend(module), points, answers
        self.own, twin, after = texts
        self.steps = max(map(len, answers))
        padded = [(*each[:-1], *[3] * (self.steps - len(each))) for each in answers]
        stems = list(dict.fromkeys(padded))
        self.rows, self.endings = list(map(stems.index, padded)), [after + each for each in stems]
        self.tokens, self.theirs = len(self.endings[0]), dict[Point, Tensor]()
        self._run(twin, {point: partial(self._keep, point) for point in points})
        if lacking := points.keys() - self.theirs.keys():
            raise anatomy.unsupported(module, "it skips the {} of block {}".format(*min(lacking)))

    def exact(self, units: Sequence[tuple[Point, int]]) -> Float[Tensor, "arm answer"]:
        """Unedited, and then with each unit patched at every token after the request."""
        found = [self._run(self.own, {})]
        for point, unit in units:
            gate = torch.eye(self.theirs[point].shape[2])[unit]
            found.append(self._run(self.own, {point: partial(self._mix, point, gate)}))
        return torch.stack(found)

    def attributed(
        self, slopes: Callable[[Logprobs], Logprobs]
    ) -> dict[Point, Float[Tensor, "token unit"]]:
        """The gradient of the score by how much of the twin's value each unit takes. That is the
        gradient at the unit times the twins' difference, and no weight's `grad` is touched."""
        module = self.plain.module
        with torch.inference_mode(False), torch.enable_grad(), ExitStack() as changes:
            for part in module.modules():
                own = vars(part)
                for held in own["_parameters"], own["_buffers"]:
                    frozen = {n: e for n, e in held.items() if e is not None and e.is_inference()}
                    aliases = {name: _ordinary(each) for name, each in frozen.items()}
                    changes.enter_context(overridden(held, **aliases))
                if type(part) is narrow.Widening:  # Or a float32 copy of every matrix is kept.
                    again = partial(checkpoint, part.forward, use_reentrant=False)
                    changes.enter_context(overridden(own, forward=again))
            self.theirs = {point: _ordinary(each) for point, each in self.theirs.items()}
            gates = {p: torch.zeros(e.shape[1:3]).requires_grad_() for p, e in self.theirs.items()}
            logprobs = self._run(self.own, {p: partial(self._mix, p, e) for p, e in gates.items()})
            found = torch.autograd.grad(logprobs, list(gates.values()), slopes(logprobs.detach()))
        if not all(each.isfinite().all() for each in found):
            raise BailscopeError("The gradients overflowed: use bfloat16 or float32.")
        return dict(zip(gates, found, strict=True))

    def _run(self, opening: Tokens, at: Mapping[Point, Callable[[Tensor], Tensor]]) -> Logprobs:
        module, self.length = self.plain.module, len(opening) + self.tokens
        taps = [self.points[point][0]._replace(function=each) for point, each in at.items()]
        taps.append(Tap(self.plain.head, "input", lambda states: states[:, -self.steps :]))
        tokens = torch.tensor([opening + each for each in self.endings], device=self.plain.device)
        rounds = module.dtype in narrow.DTYPES and not torch.is_grad_enabled()
        head = Float32Head(module.config.get_text_config().vocab_size) if rounds else nullcontext()
        with attached(taps), head:
            every = module(input_ids=tokens, use_cache=False).logits.cpu().double().log_softmax(-1)
        wanted = zip(self.rows, self.answers, strict=True)
        return torch.stack([every[row, range(len(own)), list(own)].sum() for row, own in wanted])

    def _split(self, point: Point, states: Tensor) -> Float[Tensor, "row token unit width"]:
        rows = states.reshape(len(self.endings), self.length, -1)
        width = self.points[point][1]
        return rows.unflatten(2, (1, -1) if width < 0 else (-1, width))

    def _keep(self, point: Point, states: Tensor) -> Tensor:
        self.theirs[point] = self._split(point, states)[:, -self.tokens :].clone()
        return states

    def _mix(self, point: Point, gate: Float[Tensor, "*token unit"], states: Tensor) -> Tensor:
        request, after = self._split(point, states).split([len(self.own), self.tokens], 1)
        mixed = after.float().lerp(self.theirs[point].float(), gate.to(states.device)[..., None])
        return torch.cat([request, mixed.to(states.dtype)], 1).reshape(states.shape)


def _ordinary(made: Tensor) -> Tensor:
    """Autograd refuses a tensor that was made in inference mode, but not its memory."""
    alias = torch.empty(0, dtype=made.dtype, device=made.device)
    return alias.set_(made.untyped_storage(), made.storage_offset(), made.shape, made.stride())
