"""The arguments of `bailscope.load` that a study, an eval or a scan passes on."""

import os
from functools import partial
from typing import Annotated, Any, Self

from pydantic import Field, StrictBool, model_validator

from bailscope.base.errors import BailscopeError
from bailscope.base.options import Count, Option, Options

BACKENDS = ("torch", "transformer_lens", "nnsight")
DTYPES = ("float32", "bfloat16", "float16")
MODEL_HELP = "a chat model's name on the Hugging Face Hub, or its folder"

_Option = partial(Option, group="model")
_COUNT = Field(description="a whole number above zero")


class Loading(Options):
    """A file from a colleague can neither run a model's own code nor name a machine to reach."""

    revision: Annotated[str | None, _Option("a branch, tag or commit on the Hub")] = None
    backend: Annotated[str | None, _Option("default: torch", among=BACKENDS)] = None
    device: Annotated[Any, _Option("such as cpu or cuda:1 (default: the best at hand)")] = None
    device_map: Annotated[
        str | dict[str, Any] | None,
        _Option("such as auto, to spread the model over devices", metavar="MAP"),
    ] = None
    dtype: Annotated[Any, _Option("default: float32 on a CPU", among=DTYPES)] = None
    chat_template: Annotated[
        str | os.PathLike[str] | None,
        _Option("a Jinja template, in place of the model's", metavar="FILE", path=True),
    ] = None
    thinking: Annotated[
        StrictBool | None,
        Field(description="True or False"),
        _Option("default: as the template has it", metavar="on|off"),
    ] = None
    trust_remote_code: Annotated[bool, _Option("run the model's own code", in_file=False)] = False
    workers: Annotated[
        Count | None, _COUNT, _Option("spread the work over N copies, with Ray", planned=False)
    ] = None
    ray: Annotated[
        str | None,
        _Option("the Ray cluster to run them on", metavar="ADDRESS", in_file=False, planned=False),
    ] = None
    endpoint: Annotated[
        str | None,
        _Option(
            "an OpenAI-compatible server to ask, with the key BAILSCOPE_API_KEY; it has no "
            "activations to read or edit",
            metavar="URL",
            in_file=False,
        ),
    ] = None
    concurrency: Annotated[
        Count | None, _COUNT, _Option("requests to it at once (8)", in_file=False, planned=False)
    ] = None

    @property
    def for_load(self) -> dict[str, Any]:
        """Those that were given, without any that a subclass adds."""
        values = {name: getattr(self, name) for name in Loading.model_fields}
        return {k: v for k, v in values.items() if v != Loading.model_fields[k].default}

    @model_validator(mode="after")
    def _in_one_place(self) -> Self:
        if self.device is not None and self.device_map is not None:
            raise BailscopeError("Give a device or a device map, not both.")
        return self
