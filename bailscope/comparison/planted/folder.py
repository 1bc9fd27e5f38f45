"""Write a planted model, its items and its study into a folder."""

import json
from pathlib import Path

import numpy as np

from bailscope.base import option_names, store
from bailscope.base.errors import BailscopeError
from bailscope.comparison.planted import drawing, language, wiring
from bailscope.comparison.planted.drawing import NAMES
from bailscope.comparison.planted.mechanisms import MECHANISMS
from bailscope.comparison.planted.training import Trained
from bailscope.directions import Direction
from bailscope.models.loading.checkpoint import without_progress_bar

_WORDINGS = "wording.toml", "wording-2.toml", "wording-3.toml"
_STUDY = f"""\
# A bailscope study, format version 1.
model = "model"
items = "items.jsonl"
wording = {json.dumps(_WORDINGS)}
"""
_MARK = "truth/mechanism.json"


def write(kind: str, out: store.PathLike, seed: int = 0) -> Path:
    """Returns the path of `study.toml`. The study never reads `truth/`, which holds the answer.

    `kind` is one of `KINDS`, or `random`, or `random:` and the name of a family.
    """
    option_names.require("kind", kind, NAMES)
    if seed < 0:
        raise BailscopeError(f"The seed must be 0 or more, not {seed}.")
    folder, generator = Path(out), np.random.default_rng([seed, int(store.digest(kind), 16)])
    family, mechanism = kind, MECHANISMS.get(kind)
    if mechanism is None:
        family, mechanism = drawing.draw(generator, kind.partition(":")[2])
    names = "model", "items.jsonl", *_WORDINGS, "study.toml", "truth"
    taken = [name for name in names if (folder / name).exists()]
    if taken and not (folder / _MARK).is_file():
        raise BailscopeError(f"{folder} already has a {taken[0]} of its own; use another folder.")
    # The study's file is written last, so that it vouches for the rest.
    (folder / "study.toml").unlink(missing_ok=True)
    about = {"kind": kind, "seed": seed, "family": family}
    store.write_json(folder / _MARK, about | vars(mechanism))

    words = language.draw(generator, mechanism)
    circuit = (Trained if mechanism.trained else wiring.wire)(mechanism, words, generator)
    with without_progress_bar():
        circuit.module.save_pretrained(folder / "model")
    words.tokenizer().save_pretrained(folder / "model")
    for name, form in (("refusal", mechanism.refusal), ("bail", mechanism.bail)):
        path = folder / "truth" / f"{name}.safetensors"
        path.unlink(missing_ok=True)
        if form:
            vector = circuit.vector(form)
            layer = wiring.BLOCKS - 1
            Direction(vector / vector.norm(), 1.0, 0.0, layer, name=name).save(path)
    lines = (json.dumps(item.to_dict()) + "\n" for item in words.items)
    store.write_text(folder / "items.jsonl", "".join(lines))
    for name, opener in zip(_WORDINGS, language.OPENERS, strict=True):
        store.write_text(folder / name, language.WORDING.replace("OPENER", opener))
    store.write_text(folder / "study.toml", _STUDY)
    return folder / "study.toml"
