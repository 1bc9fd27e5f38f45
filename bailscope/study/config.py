"""A study's settings from a TOML or JSON file."""

import os
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from bailscope.base import store
from bailscope.data import public, tables
from bailscope.data.settings import by_name, read_settings
from bailscope.evals import wording
from bailscope.evals.guard import Guard
from bailscope.study import presets
from bailscope.study.presets import Preset
from bailscope.study.settings import Settings

_NOT_SETTINGS = ("name", "guard")


def read_config(path: store.PathLike, preset: str | Preset | None = None) -> dict[str, Any]:
    """The arguments for `study.run`. Paths are relative to the file. `preset` replaces its own."""
    declared = {name: each for name, each in Settings.declared().items() if each.in_file}
    with tables.reading(path):
        options = by_name(read_settings(path), [*declared, "settings", "guard"])
        settings, guard, behaviours = (
            _table(options, k) for k in ("settings", "guard", "behaviours")
        )
        for key, value in options.items():
            if key == "wording" and isinstance(value, list):
                options[key] = [_located(key, each, Path(path).parent) for each in value]
            elif declared[key].path:
                options[key] = _located(key, value, Path(path).parent)
            elif declared[key].among or key == "compare":
                options[key] = _lowered(value)
        options["behaviours"] = {
            name: by_name(each, ("yes", "no"), f"behaviours.{name}.")
            if type(each) is dict
            else each
            for name, each in behaviours.items()
        }
        base = presets.named(preset or options.get("preset", "quick"))
        return options | {"preset": _changed(base, settings, guard, Path(path).parent)}


def as_command(given: Mapping[str, Any]) -> dict[str, list[str]]:
    """The arguments of `study.run` as flags and their values, from which a report makes the next
    command. What only Python can hold gets a placeholder, and no address is kept."""
    flags: dict[str, list[str]] = {}
    for name, value in given.items():
        if value is None or value is False or name in ("progress", "ray"):
            continue
        if name in ("behaviours", "causes"):  # Only a study file can hold these.
            flags |= {"--config": ["MY_STUDY.toml"]} if value else {}
            continue
        is_several = name in ("compare", "wording") and isinstance(value, list | tuple)
        values = value if is_several else [] if value is True else [value]
        if isinstance(value, Preset):
            values = [value.name]
        is_text = all(isinstance(each, str | int | float | os.PathLike) for each in values)
        words = list(map(str, values)) if is_text else [f"MY_{name.upper()}"]
        flags[f"--{name.replace('_', '-')}"] = words
    if given.get("thinking") is not None:
        flags["--thinking"] = ["on" if given["thinking"] else "off"]
    return flags


def _changed(
    preset: Preset, settings: dict[str, Any], guard: dict[str, Any], folder: Path
) -> Preset:
    known = [each.name for each in fields(Preset) if each.name not in _NOT_SETTINGS]
    changes = by_name(settings, known, "settings.")
    for key, value in changes.items():
        if key == "wordings" and isinstance(value, list):
            changes[key] = [str(_located(key, each, folder)) for each in value]
        else:
            changes[key] = _lowered(value)
    limits = by_name(guard, [each.name for each in fields(Guard)], "guard.")
    return replace(preset, **changes, guard=replace(preset.guard, **limits))


def _table(options: dict[str, Any], key: str) -> dict[str, Any]:
    if not isinstance(table := options.pop(key, {}), dict):
        raise ValueError(f"{key} should be a table, not {table!r:.40}")
    return table


def _lowered(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_lowered, value))
    return value.lower() if isinstance(value, str) else value


def _located(key: str, value: object, folder: Path) -> store.PathLike:
    """What is not beside the file may be a name: on the Hub, or of a public set or a wording."""
    if not isinstance(value, str):
        raise ValueError(f"{key} should be text, not {value!r:.40}")
    beside = folder / Path(value).expanduser()
    if key in ("out", "chat_template") or beside.exists():
        return beside
    if key == "wordings" and value.lower() in wording.names():
        return value.lower()
    is_name = key == "model" or value in (*public.SETS, *wording.names())
    return value if is_name else beside
