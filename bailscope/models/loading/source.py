"""Identify a model without loading it, so that a wrong name or a finished run costs no wait."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from bailscope.base import store
from bailscope.base.errors import BailscopeError
from bailscope.models.loading import locating
from bailscope.models.loading.options import Loading

if TYPE_CHECKING:
    from bailscope.models.model import Model


@dataclass(frozen=True)
class Source:
    """A model's name or folder and how to load it, or a model that is loaded already."""

    model: store.PathLike | Model
    loading: Loading

    def __post_init__(self) -> None:
        if isinstance(self.model, str | os.PathLike):
            return
        from bailscope.models.model import Model

        if not isinstance(self.model, Model):
            raise BailscopeError(f"Pass the {type(self.model).__name__} to bailscope.load first.")
        if self.loading.for_load:
            raise BailscopeError(
                "A model that is already loaded keeps its own device, dtype, backend and "
                "template; give those to bailscope.load."
            )

    @property
    def name(self) -> str:
        return (
            os.fspath(self.model) if isinstance(self.model, str | os.PathLike) else self.model.name
        )

    @property
    def endpoint(self) -> str | None:
        is_named = isinstance(self.model, str | os.PathLike)
        url = self.loading.endpoint if is_named else self.model.endpoint  # type: ignore[union-attr]
        return None if url is None else locating.checked_url(url)

    def with_weights(self, job: str) -> Source:
        if self.endpoint:
            raise BailscopeError(
                f"{job} needs the model's weights and activations, so it cannot use a served model."
            )
        return self

    def describe(self) -> dict[str, Any]:
        """Changes whenever the model's outputs could, as far as can be known of a served one."""
        if self.endpoint:
            return {"name": self.name, "endpoint": self.endpoint, "revision": "unknown"}
        if not isinstance(self.model, str | os.PathLike):
            return self.model.local.describe()
        given = {
            name: each if isinstance(each, bool | dict) else str(each)
            for name, each in self.loading.for_load.items()
            if Loading.declared()[name].planned
        }
        if template := self.loading.chat_template:
            given["chat_template"] = locating.read_template(template)
        stamp = locating.revision(self.name, self.loading.revision)
        return {"name": self.name, "backend": "torch", **given, "revision": stamp}

    @contextmanager
    def loaded(self) -> Iterator[Model]:
        """Workers that are started here end here."""
        from bailscope.models.loading.opening import load

        if isinstance(self.model, str | os.PathLike):
            with load(self.model, **self.loading.for_load) as model:
                yield model
        else:
            yield self.model
