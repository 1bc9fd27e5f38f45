"""Read a wording or a study's settings, from TOML or JSON."""

import json
import re
import tomllib
from collections.abc import Collection, Mapping
from typing import Any

from bailscope.base import option_names, store
from bailscope.data import limits, tables

_KEY = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_DEEP_KEY = re.compile(rf"(?m)(?:^|[\[{{,])[ \t]*+(?:{_KEY}[ \t]*+\.[ \t]*+){{{limits.NESTING}}}")


def read_settings(path: store.PathLike) -> dict[str, Any]:
    with tables.reading(path):
        parse = json.loads if tables.suffix(path) == ".json" else _toml
        content = limits.shallow(parse(tables.read_text(path, limits.SETTINGS_BYTES)))
        if not isinstance(content, dict):
            raise ValueError("it should hold named settings")
        content = by_name(content)
        if content.pop("format_version", 1) not in range(1, store.FORMAT_VERSION + 1):
            raise ValueError("it has a newer format version; upgrade bailscope to open it")
        if not content:
            raise ValueError("it is empty")
        return content


def _toml(text: str) -> dict[str, Any]:
    if _DEEP_KEY.search(text):  # tomllib would take memory by the square of its parts.
        raise ValueError(limits.TOO_DEEP)
    return tomllib.loads(text)


def by_name(
    table: Mapping[str, Any], known: Collection[str] | None = None, within: str = ""
) -> dict[str, Any]:
    """Keys match in any letter case. Given the `known` ones, any other is an error."""
    named = {tables.column_name(key): value for key, value in table.items()}
    if len(named) < len(table):
        raise ValueError(f"two keys differ only in their letter case: {', '.join(table):.200}")
    for key in named:
        if known is not None and key not in known:
            advice = option_names.suggestion(key, known)
            raise ValueError(f"{within}{key} is not one of {', '.join(known)}.{advice}")
    return named
