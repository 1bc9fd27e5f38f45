"""Hand an edit to the user's own transformers, TransformerLens or nnsight code."""

from contextlib import AbstractContextManager
from typing import Any

from bailscope.base.errors import BailscopeError
from bailscope.models.engine import routing, weights
from bailscope.models.engine.backends import Backend, Tap, hooks, library_of, open_backend
from bailscope.models.engine.interceptor import Interceptor
from bailscope.models.engine.network import Network
from bailscope.models.engine.rewrites import Stream
from bailscope.steering.edit import Edit


def applied(edit: Edit, module: Any) -> AbstractContextManager[None]:
    """A context in which every call of a transformers model, `generate` included, is edited."""
    _require(module, "torch")
    return hooks.attached(_taps(edit, open_backend(module)))


def to_transformer_lens(edit: Edit, bridge: Any) -> list[Any]:
    """The `fwd_hooks` for a bridge's `run_with_hooks` or `hooks`."""
    _require(bridge, "transformer_lens")
    from bailscope.models.engine.backends import lens

    return lens.as_hooks(_taps(edit, lens.Lens(bridge)))


def to_nnsight(edit: Edit, model: Any, *, remote: bool | str = False) -> Any:
    """A copy of an nnsight model, whose every trace and generation step is edited.

    With `remote`, as in nnsight's `trace`, no weights are loaded here.
    """
    _require(model, "nnsight")
    from bailscope.models.engine.backends.traces import Traces

    backend = Traces(model, remote=remote)
    return backend.edited(_taps(edit, backend, has_weights=getattr(model, "dispatched", True)))


def _require(model: Any, library: str) -> None:
    if library_of(model) != library:
        kind = "transformers" if library == "torch" else library
        raise BailscopeError(f"This takes a model from {kind}, not a {type(model).__name__}.")


def _taps(edit: Edit, backend: Backend, has_weights: bool = True) -> list[Tap]:
    network = Network(backend)
    fingerprint = weights.fingerprint(backend) if has_weights else None
    experts = routing.counts(backend), routing.per_token(backend)
    stream = Stream(network.n_layers, network.d_model, fingerprint, *experts)
    rewrites = edit.rewrites(stream)
    if any(each.relative or not each.covers_everything for each in rewrites):
        raise BailscopeError(
            f"Cannot hand over {edit!r}: chosen positions, Hold, Interchange and When need the "
            "prompts, which only a model from bailscope.load sees."
        )
    interceptor = Interceptor([(each, None) for each in rewrites])
    return network.taps(rewrites, interceptor, interceptor.at_layer)
