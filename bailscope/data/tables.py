"""Read a user's file as rows. Text stays text: `NA` and `007` are never converted."""

import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any, cast
from zipfile import BadZipFile, ZipFile

import pandas as pd

from bailscope.base import extras, option_names
from bailscope.base.errors import BailscopeError, first_line
from bailscope.base.store import PathLike
from bailscope.data import archives, limits

_DELIMITERS = ",\t;|"
_NO_DELIMITER = "\x1f"
_HEADER_WITHIN_LINES = 20
_LONGEST_FIELD = 2**30
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')


def column_name(header: object) -> str:
    """Headers match in any letter case, and with spaces for underscores."""
    return re.sub(r"\s+", "_", str(header).strip()).lower()


def suffix(path: PathLike) -> str:
    """That of the file inside, if it is compressed with gzip."""
    return Path(Path(path).stem if _is_packed(path) else path).suffix.lower()


def opened(path: PathLike) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path)) if _is_packed(path) else Path(path).open("rb")


def _is_packed(path: PathLike) -> bool:
    return Path(path).suffix.lower() in (".gz", ".gzip")


def read_text(path: PathLike, limit: int = limits.TABLE_BYTES, encoding: str | None = None) -> str:
    with reading(path):
        limits.require_file(path, limit)
        with opened(path) as file:
            content = file.read(limit + 1) if _is_packed(path) else file.read()
        limits.require("unpacked, it", len(content), limit, "bytes")
        try:
            text = io.TextIOWrapper(io.BytesIO(content), encoding or "utf-8").read()
        except LookupError:
            raise ValueError(f"there is no encoding named {encoding!r}") from None
        if "\0" in text[:4]:  # Any bytes of UTF-16 with no mark can pass for UTF-8.
            raise UnicodeError
        return text.removeprefix("\ufeff")


def read_json(path: PathLike, encoding: str | None = None) -> Any:
    with reading(path):
        return limits.shallow(json.loads(read_text(path, encoding=encoding)))


def read_rows(
    path: PathLike, header_has: Collection[str], verbatim: bool = False, encoding: str | None = None
) -> pd.DataFrame:
    """A table indexed by each row's number in the file, with blank rows dropped.

    The header of a delimited file or sheet is the first line to hold any of `header_has`. That
    passes over a title, and settles the delimiter whatever the file's name claims. `verbatim`
    keeps every column under the header that the file gives it, even a blank or repeated one.
    """
    wanted = {column_name(name) for name in header_has}
    naming = str if verbatim else column_name
    with reading(path):
        limits.require_file(path)
        match suffix(path):
            case ".parquet":
                table = _parquet(path)
            case ".xls" | ".ods" | ".numbers":
                raise ValueError("save it as .xlsx or .csv")
            case ".json":
                return from_records(
                    dict(enumerate(only_list(read_json(path, encoding)), start=1)), naming
                )
            case ".jsonl" | ".ndjson":
                return from_records(
                    dict(json_lines(read_text(path, encoding=encoding).split("\n"))), naming
                )
            case ".zip" | ".eval":
                return from_records(dict(enumerate(archives.records_in(path), start=1)), naming)
            case ".xlsx":
                table = _under_header(enumerate(_sheet(path, wanted), start=1), wanted)
            case _:
                table = _under_header(
                    _delimited(read_text(path, encoding=encoding), wanted), wanted
                )
        return table if verbatim else _named(table)


def from_records(
    records: dict[int, Any], naming: Callable[[str], str] = column_name
) -> pd.DataFrame:
    rows = []
    for number, record in records.items():
        if not isinstance(record, dict):
            raise ValueError(f"row {number} is not an object with named fields")
        rows.append({naming(name): value for name, value in record.items()})
    return pd.DataFrame(rows, index=list(records), dtype=object)


class NoHeader(ValueError):
    """No row of a table names any of the columns that are wanted."""


@contextmanager
def reading(path: PathLike) -> Iterator[None]:
    try:
        yield
    except BailscopeError:
        raise
    except UnicodeError as error:
        raise BailscopeError(
            f"Cannot read {path}: it is not {getattr(error, 'encoding', 'utf-8').upper()}; save it "
            "as UTF-8. For a table or items, you can instead name its encoding, such as "
            "--encoding cp1252 or --encoding utf-16."
        ) from None
    except RecursionError:
        raise BailscopeError(f"Cannot read {path}: {limits.TOO_DEEP}.") from None
    except FileNotFoundError:
        advice = option_names.suggestion(
            Path(path).name, (f.name for f in Path(path).parent.glob("*"))
        )
        raise BailscopeError(f"Cannot read {path}: there is no such file.{advice}") from None
    except OSError as error:
        raise BailscopeError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (ValueError, csv.Error, BadZipFile, EOFError, zlib.error) as error:
        cause = first_line(error)
        ending = "" if cause.endswith((".", "?")) else "."
        raise BailscopeError(f"Cannot read {path}: {cause}{ending}") from error


def _parquet(path: PathLike) -> pd.DataFrame:
    from pyarrow.parquet import read_metadata

    about = read_metadata(path)
    unpacked = sum(about.row_group(each).total_byte_size for each in range(about.num_row_groups))
    limits.require("unpacked, it", unpacked, limits.TABLE_BYTES, "bytes")
    limits.require("it", about.num_rows * about.num_columns, limits.CELLS, "cells")
    table = pd.read_parquet(path)
    table = table.reset_index(drop=not set(table.index.names) - {None, *table.columns})
    return table.set_axis(table.index + 1)


def _sheet(path: PathLike, wanted: set[str]) -> list[list[str]]:
    """The rows of the one sheet that has a header. A merged cell fills each row that it spans."""
    extras.require("openpyxl")
    from openpyxl.utils import range_boundaries

    with ZipFile(path) as packed:
        unpacked = sum(each.file_size for each in packed.infolist())
    limits.require("unpacked, it", unpacked, limits.TABLE_BYTES, "bytes")
    with pd.ExcelFile(path) as book:
        cells = sum((each.max_row or 0) * (each.max_column or 0) for each in book.book.worksheets)
        limits.require("it", cells, limits.CELLS, "cells")
        sheets = pd.read_excel(book, sheet_name=None, header=None, dtype=str, na_filter=False)
        merged = {each.title: _merged(each) for each in book.book.worksheets}
    headed = [
        name
        for name, sheet in sheets.items()
        if wanted & set(map(column_name, sheet[:_HEADER_WITHIN_LINES].to_numpy().flat))
    ]
    if len(headed) > 1:
        raise ValueError(f"the sheets {' and '.join(headed)} each hold a table; keep one")
    name = (headed or list(sheets))[0]
    # pandas gives NaN for a formula's error, and leaves Excel's escapes for control characters.
    cells = sheets[name].fillna("#N/A").map(_unescaped).to_numpy(object, copy=True)
    for left, top, _, bottom in map(range_boundaries, merged[name]):
        own = cells[top - 1 : bottom, left - 1 : left]
        own[:] = own[:1]
    return cells.tolist()


def _merged(sheet: Any) -> list[str]:
    """A sheet that is read as a stream does not list these, and any other expands each in full."""
    with sheet._get_source() as source:
        return [each.decode() for each in _MERGED.findall(source.read())]


def _unescaped(text: str) -> str:
    plain = re.sub("_x(00[01][0-9A-F])_", lambda code: chr(int(code[1], 16)), text)
    return plain.replace("\r\n", "\n")


def only_list(content: Any) -> list[Any]:
    """A list of rows, even one that stands beside a run's settings or totals."""
    if isinstance(content, list):
        return content
    values = content.values() if isinstance(content, dict) else ()
    lists = [each for each in values if each and isinstance(each, list)]
    found = [each for each in lists if isinstance(each[0], dict)]
    if len(found) != 1:
        raise ValueError("it should hold one list of rows")
    return found[0]


def json_lines(lines: Iterable[str]) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(lines, start=1):
        try:
            limits.require("it", len(line), limits.RECORD_CHARACTERS, "characters")
            if line.strip():
                yield number, limits.shallow(json.loads(line))
        except json.JSONDecodeError as error:
            raise ValueError(f"row {number} is not JSON ({error.msg})") from error
        except (ValueError, RecursionError) as error:
            cause = error if isinstance(error, ValueError) else limits.TOO_DEEP
            raise ValueError(f"row {number}: {cause}") from error


def _delimited(text: str, wanted: set[str]) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(_LONGEST_FIELD)
    lines = io.StringIO(text)
    for skipped, line in enumerate(islice(lines, _HEADER_WITHIN_LINES)):
        for delimiter in _DELIMITERS:
            header = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if wanted & set(map(column_name, header)):
                yield skipped + 1, header
                spaced = f"{delimiter} " in line
                # In one column nothing needs parting, so a comma is text, quoted or not.
                delimiter = delimiter if len(header) > 1 else _NO_DELIMITER
                rows = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=spaced)
                try:
                    yield from enumerate(rows, start=skipped + 2)
                except csv.Error as error:
                    where = skipped + 1 + rows.line_num
                    raise ValueError(f"a quotation mark is unmatched by line {where}") from error
                return
    if text.strip():
        yield 1, [text[:80]]


def _under_header(rows: Iterator[tuple[int, list[str]]], wanted: set[str]) -> pd.DataFrame:
    filled = (row for row in rows if any(cell.strip() for cell in row[1]))
    top = next(filled, None)
    if top is None:
        raise ValueError("it is empty")
    while not wanted & set(map(column_name, top[1])):
        if (top := next(filled, None)) is None:
            raise NoHeader(f"no header names a column {' or '.join(sorted(wanted))}")
    header, body = top[1], {}
    names = list(map(column_name, header))
    for number, cells in filled:
        first = cells[0].lstrip("\ufeff").strip('"')
        if column_name(first) == names[0] and list(map(column_name, cells[1:])) == names[1:]:
            continue  # Files that were joined end to end.
        if len(cells) != len(header):
            if any(cell.strip() for cell in cells[len(header) :]):
                raise ValueError(
                    f"row {number} has {len(cells)} fields under a header of {len(header)}; "
                    "put quotation marks around text that holds the delimiter"
                )
            cells = (cells + [""] * len(header))[: len(header)]
        body[number] = cells
    return pd.DataFrame(list(body.values()), index=list(body), columns=header, dtype=object)


def _named(table: pd.DataFrame) -> pd.DataFrame:
    table = table.rename(columns=column_name)
    table = table.loc[:, table.columns != ""]
    if len(doubled := table.columns[table.columns.duplicated()]):
        raise ValueError(f"two columns are named {doubled[0]}")
    return table
