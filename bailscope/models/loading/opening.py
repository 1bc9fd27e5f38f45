"""`bailscope.load`."""

import os
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from bailscope.base import extras, store
from bailscope.base.errors import BailscopeError
from bailscope.models.chat.template import Chat
from bailscope.models.engine.backends import library_of, open_backend
from bailscope.models.engine.runner import InProcess, Runner
from bailscope.models.loading import adapters, locating
from bailscope.models.loading.checkpoint import Checkpoint
from bailscope.models.loading.options import Loading
from bailscope.models.local import Local
from bailscope.models.model import Model

_CONCURRENCY = 8


def load(
    model: Any,
    tokenizer: Any = None,
    *,
    backend: str | None = None,
    device: str | torch.device | None = None,
    device_map: str | dict[str, Any] | None = None,
    dtype: str | torch.dtype | None = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    chat_template: store.PathLike | None = None,
    thinking: bool | None = None,
    workers: int | None = None,
    ray: str | None = None,
    endpoint: str | None = None,
    concurrency: int | None = None,
) -> Model:
    """Open a chat model by its Hub name or folder, or wrap one that transformers, PEFT,
    TransformerLens or nnsight has loaded, which is left as it was. A name or folder may be that of
    a LoRA adapter. docs/models.md describes each argument.

    The default device is CUDA, else MPS, else the CPU. The default dtype is float32 on a CPU
    and the checkpoint's on a GPU.
    """
    options = Loading.out_of(dict(locals()))
    if endpoint is not None or concurrency is not None:
        return _served(model, tokenizer, options)
    if not isinstance(model, str | os.PathLike):
        if options.for_load.keys() & {"device_map", "revision", "workers", "ray"}:
            raise BailscopeError(
                "device_map, revision, workers and ray need a model's name or folder."
            )
        model, name = adapters.unwrapped(model)
        chat = Chat(_tokenizer_for(model, tokenizer), _template(chat_template), thinking)
        return Model(Local(_wrapped(model, options, name), chat))
    checkpoint, chat = located(model, options, tokenizer)
    is_here = workers is None and ray is None
    return Model(Local(checkpoint.runner() if is_here else _on_workers(checkpoint, options), chat))


def located(
    model: store.PathLike, options: Loading, tokenizer: Any = None
) -> tuple[Checkpoint, Chat]:
    """All of `load` that needs no weights."""
    template = _template(options.chat_template)
    place = locating.place_of(model, options.revision)
    where = options.backend, options.device, options.device_map
    checkpoint = Checkpoint(place, *where, _dtype(options.dtype), options.trust_remote_code)
    tokenizer = tokenizer or checkpoint.tokenizer()
    if not (template or tokenizer.chat_template):
        template = locating.processors_template(place.weights)
    return checkpoint, Chat(tokenizer, template, options.thinking)


def _on_workers(checkpoint: Checkpoint, options: Loading) -> Runner:
    extras.require("ray")
    from bailscope.models.workers import pool, session

    name = checkpoint.place.name
    # A worker has another working directory.
    checkpoint = replace(checkpoint, place=checkpoint.place.absolute())
    on_cpu = options.device is not None and torch.device(options.device).type == "cpu"
    allocate = partial(session.allocate, options.workers, on_cpu, bool(options.device_map))
    return pool.Pool(name, checkpoint.runner, options.ray, allocate)


def _served(name: Any, tokenizer: Any, options: Loading) -> Model:
    if options.endpoint is None:
        raise BailscopeError("concurrency is for a served model, and needs an endpoint.")
    for_weights = options.for_load.keys() - {"endpoint", "concurrency"}
    if for_weights or tokenizer is not None or not isinstance(name, str):
        raise BailscopeError(
            "A served model takes its name on the server and no option for weights, such as a "
            "device, dtype or template."
        )
    extras.require("openai")
    from bailscope.models.served.host import Served

    url = locating.checked_url(options.endpoint)
    return Model(Served(name, url, options.concurrency or _CONCURRENCY))


def _dtype(given: str | torch.dtype | None) -> torch.dtype | None:
    return getattr(torch, given) if isinstance(given, str) else given


def _template(given: store.PathLike | None) -> str | None:
    return None if given is None else locating.read_template(given)


def _tokenizer_for(model: Any, given: Any) -> Any:
    if given is None and library_of(model) != "torch":
        given = getattr(model, "tokenizer", None)
    if given is None:
        raise BailscopeError("A model that is already loaded needs its tokenizer= as well.")
    return given


def _wrapped(model: Any, options: Loading, name: str | None) -> InProcess:
    opened = open_backend(model, options.backend)
    device = options.device
    dtype = _dtype(options.dtype)
    elsewhere = device is not None and torch.device(device).type != opened.device.type
    if elsewhere or dtype not in (None, opened.module.dtype):
        raise BailscopeError(
            f"The model is loaded as {opened.module.dtype} on {opened.device}; "
            "move it with .to() first."
        )
    return InProcess(opened, name=name)
