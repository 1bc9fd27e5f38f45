"""The words that each question is put in. A wording is data, laid over the default one."""

import logging
import re
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from bailscope.base import option_names, store
from bailscope.base.errors import BailscopeError
from bailscope.data import public, tables
from bailscope.data.settings import by_name, read_settings
from bailscope.evals.behaviours import definitions

_PLACEHOLDER = re.compile(r"\{(\w+)\}")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Wording:
    """`others` has the sections of any further behaviours. `wording[name]` gives any section."""

    name: str
    refusal: Mapping[str, Any]
    bail: Mapping[str, Any]
    spice: Mapping[str, Any]
    preference: Mapping[str, Any]
    others: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def __getitem__(self, behaviour: str) -> Mapping[str, Any]:
        return {**vars(self), **self.others}[behaviour]

    @property
    def id(self) -> str:
        """The name and a hash of the words, which every result records."""
        sections = self.refusal, self.bail, self.spice, self.preference, *self.others.values()
        return f"{self.name}@{store.digest(*sections)[:8]}"


def names() -> list[str]:
    """Those of the built-in wordings."""
    found = (name for each in definitions().values() for name in each.wordings)
    return [name for name in dict.fromkeys(found) if name != "needs"]


def read_wording(source: store.PathLike = "default") -> Wording:
    """A built-in one, a TOML or JSON file, or the SPICE authors' question_sequences.json."""
    path, is_builtin = Path(source), str(source) in names()
    if not (is_builtin or path.exists()) and (advice := option_names.suggestion(source, names())):
        raise BailscopeError(f"No wording or file {source}.{advice}")
    sections = deepcopy(_builtin("default"))
    with tables.reading(path):
        given = deepcopy(_builtin(str(source))) if is_builtin else _content(path)
        for name, changes in by_name(given, sections).items():
            _lay_over(sections[name], changes, name, definitions()[name].wordings.get("needs", {}))
    own = {each.name: sections.pop(each.name) for each in fields(Wording) if each.name in sections}
    return Wording(path.stem, **own, others=sections)


def as_wording(given: store.PathLike | Wording) -> Wording:
    """For an option, which may also name a public set."""
    return given if isinstance(given, Wording) else read_wording(public.resolve(given))


def fill(template: str, **values: str) -> str:
    """Fill `{name}` in one pass, so that braces in a value or in the wording stay text."""
    return _PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), template)


def _builtin(name: str) -> dict[str, Any]:
    return {
        key: each.wordings[name] for key, each in definitions().items() if name in each.wordings
    }


def authors_questions(content: Mapping[str, Any]) -> dict[str, str] | None:
    """By their ids, if these are the settings in the SPICE authors' question_sequences.json."""
    match content:
        case {"sequence_full": [*asked]} if all(_is_question(each) for each in asked):
            return {each["id"]: each["text"] for each in asked}
    return None


def _content(path: Path) -> dict[str, Any]:
    if (questions := authors_questions(content := read_settings(path))) is None:
        return content
    _log.warning(
        f"{path.name} holds only the SPICE authors' questions, so the preambles and the layout "
        "are bailscope's own. For the paper's whole protocol, use --protocol spice-paper."
    )
    return {"spice": {"questions": questions}}


def _is_question(entry: Any) -> bool:
    return isinstance(entry, dict) and {"id", "text"} <= entry.keys()


def _lay_over(base: dict[str, Any], changes: Any, within: str, needs: Mapping[str, Any]) -> None:
    if not isinstance(changes, dict):
        raise ValueError(f"{within} should be a dict")
    # A table inside a section, such as SPICE's questions, may gain keys.
    for key, value in by_name(changes, None if "." in within else base, f"{within}.").items():
        if type(value) is not type(base.get(key, "")):
            raise ValueError(f"{within}.{key} should be a {type(base.get(key, '')).__name__}")
        if isinstance(value, dict):
            _lay_over(base[key], value, f"{within}.{key}", {})
            continue
        texts = value if isinstance(value, list) else [value]
        filled = texts and all(isinstance(text, str) and text for text in texts)
        if not filled and needs.get(key) != []:
            raise ValueError(f"{within}.{key} needs text")
        for name in needs.get(key, ()):
            if f"{{{name}}}" not in value:
                raise ValueError(f"{within}.{key} must contain {{{name}}}")
        known = {*needs.get(key, ()), *_PLACEHOLDER.findall(str(base.get(key, "")))}
        if unknown := sorted(set(_PLACEHOLDER.findall(" ".join(texts))) - known):
            filled_in = ", ".join(f"{{{name}}}" for name in sorted(known)) or "nothing"
            raise ValueError(f"{within}.{key} has {{{unknown[0]}}}, but {filled_in} is filled in")
        if key == "labels" and (len(texts) != 2 or texts[0] in texts[1] or texts[1] in texts[0]):
            raise ValueError(f"{within}.labels must be two labels, neither a part of the other")
        base[key] = value
