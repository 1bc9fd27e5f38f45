"""The libraries that only some features need."""

from importlib.util import find_spec

from bailscope.base.errors import BailscopeError

EXTRAS = {
    "transformer_lens": "lens",
    "nnsight": "nnsight",
    "openai": "served",
    "peft": "adapters",
    **dict.fromkeys(("openpyxl", "ijson", "datasets", "markdownify"), "files"),
    **dict.fromkeys(("concept_erasure", "minisom"), "methods"),
    "gguf": "exchange",
    "ray": "ray",
    "lm_eval": "harness",
}


def require(library: str) -> None:
    if not find_spec(library):
        raise BailscopeError(
            f'This needs {library}: in the checkout, pip install ".[{EXTRAS[library]}]".'
        )
