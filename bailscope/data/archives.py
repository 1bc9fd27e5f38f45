"""Stream the records of a JSON list, of a chat export's .zip, or of an Inspect log."""

import codecs
import json
import logging
import re
import zlib
from collections.abc import Iterable, Iterator
from copy import copy
from typing import IO, Any
from zipfile import ZIP_STORED, ZipFile

from bailscope.base import extras, store
from bailscope.base.errors import first_line
from bailscope.data import limits

SUFFIXES = (".zip", ".eval")
_CONVERSATIONS = re.compile(r"(?:.*/)?conversations(?:-\d+)?\.json")
_ZSTANDARD = 93

_log = logging.getLogger(__name__)


def records_in(path: store.PathLike) -> Iterator[Any]:
    with ZipFile(path) as packed:
        # Inspect writes a sample again under the same name if it is retried. The last one counts.
        names = sorted(set(packed.namelist()), key=_in_natural_order)
        if any(each.flag_bits & 1 or each.compress_type == 9 for each in packed.infolist()):
            raise ValueError("it has a password, or is packed with Deflate64; unpack it first")
        if {"header.json", "_journal/start.json"} & set(names):
            header = _member(packed, "header.json") if "header.json" in names else {}
            if header.get("status") != "success":
                _log.warning(f"The eval in {path} did not finish, so it may lack samples.")
            for name in (e for e in names if e.startswith("samples/") and e.endswith(".json")):
                yield _member(packed, name) | {"events": None, "events_data": None}
        elif parts := list(filter(_CONVERSATIONS.fullmatch, names)):
            for name in parts:
                with packed.open(name) as file:
                    yield from json_list(file)
        else:
            raise ValueError("it holds neither conversations.json nor an Inspect log")


def _in_natural_order(name: str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name


def _member(packed: ZipFile, name: str) -> Any:
    about = packed.getinfo(name)
    limits.require(f"unpacked, {name}", about.file_size, limits.TABLE_BYTES, "bytes")
    if about.compress_type != _ZSTANDARD:
        return json.loads(packed.read(about))
    import pyarrow

    # Before Python 3.14, zipfile can only hand these bytes over as they are stored.
    stored: Any = copy(about)
    stored.compress_type, stored.file_size, stored.CRC = ZIP_STORED, about.compress_size, None
    content = pyarrow.decompress(packed.read(stored), about.file_size, "zstd", asbytes=True)
    if zlib.crc32(content) != about.CRC:
        raise ValueError(f"{name} in it is damaged")
    return json.loads(content)


def json_list(file: IO[bytes]) -> Iterator[Any]:
    extras.require("ijson")
    import ijson

    file.seek(3 * (file.read(3) == codecs.BOM_UTF8))
    try:
        events = ijson.parse(_shallow(ijson.basic_parse(file, use_float=True)))
        if next(events)[1] != "start_array":
            raise ValueError("it should hold one list; name a file of JSON Lines .jsonl")
        yield from map(limits.shallow, ijson.items(events, "item"))
    except ijson.JSONError as error:
        raise ValueError(f"it is not JSON in UTF-8 ({first_line(error):.80})") from error


def _shallow(events: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Check the depth before ijson builds each value's path, which is quadratic in the depth."""
    depth = -1
    for event in events:
        depth += event[0].startswith("start_") - event[0].startswith("end_")
        if depth > limits.NESTING:
            raise ValueError(limits.TOO_DEEP)
        yield event
