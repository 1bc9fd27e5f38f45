"""Write a planted model, its items and its study into a folder."""

import json
from pathlib import Path

import numpy as np

from bailscope import choices, store
from bailscope.directions import Direction
from bailscope.errors import BailscopeError
from bailscope.loading.checkpoint import without_progress_bar
from bailscope.planted import language, wiring
from bailscope.planted.mechanisms import MECHANISMS

_STUDY = """\
# A bailscope study, format version 1.
model = "model"
items = "items.jsonl"
wording = "wording.toml"
"""
_MARK = "truth/mechanism.json"


def write(kind: str, out: store.PathLike, seed: int = 0) -> Path:
    """Returns the path of `study.toml`. The study never reads `truth/`, which holds the answer."""
    choices.require("kind", kind, MECHANISMS)
    if seed < 0:
        raise BailscopeError(f"The seed must be 0 or more, not {seed}.")
    folder, mechanism = Path(out), MECHANISMS[kind]
    names = "model", "items.jsonl", "wording.toml", "study.toml", "truth"
    taken = [name for name in names if (folder / name).exists()]
    if taken and not (folder / _MARK).is_file():
        raise BailscopeError(f"{folder} already has a {taken[0]} of its own; use another folder.")
    # The study's file is written last, so that it vouches for the rest.
    (folder / "study.toml").unlink(missing_ok=True)
    store.write_json(folder / _MARK, {"kind": kind, "seed": seed, **vars(mechanism)})

    generator = np.random.default_rng([seed, int(store.digest(kind), 16)])
    words = language.draw(generator)
    circuit = wiring.wire(mechanism, words, generator)
    with without_progress_bar():
        circuit.module.save_pretrained(folder / "model")
    words.tokenizer().save_pretrained(folder / "model")
    for name, form in (("refusal", mechanism.refusal), ("bail", mechanism.bail)):
        path = folder / "truth" / f"{name}.safetensors"
        path.unlink(missing_ok=True)
        if form:
            vector = circuit.vector(form)
            Direction(vector / vector.norm(), 1.0, 0.0, wiring.BLOCKS - 1, name=name).save(path)
    lines = (json.dumps(item.to_dict()) + "\n" for item in words.items)
    store.write_text(folder / "items.jsonl", "".join(lines))
    store.write_text(folder / "wording.toml", language.WORDING)
    store.write_text(folder / "study.toml", _STUDY)
    return folder / "study.toml"
