"""Find, ablate and steer the directions behind refusal and bail in chat models."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import lazy_loader

# Users import these by their short names, as in `bailscope.paths`, though each lives in a package.
_HOMES = {
    "activations": "models",
    **dict.fromkeys(("analysis", "figures"), "report"),
    **dict.fromkeys(("paths", "planted", "readouts"), "comparison"),
    "scanning": "study",
}

# Names load on first use (see __init__.pyi), so the help text and statistics never wait for torch.
_from_stub, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    return import_module(f"{__name__}.{name}") if name in _HOMES else _from_stub(name)


class _ShortNames:
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in {f"{__name__}.{e}" for e in _HOMES} else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__.rpartition(".")[2]
        sys.modules[module.__name__] = import_module(f"{__name__}.{_HOMES[name]}.{name}")


sys.meta_path.append(_ShortNames())
