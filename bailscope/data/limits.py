"""How large and how deeply nested a user's file may be. Each is far above real use."""

from pathlib import Path
from typing import Any

from bailscope.base.store import PathLike

TABLE_BYTES = 2 * 10**9
SETTINGS_BYTES = 10**7
# Of one conversation, or one line of a log.
RECORD_CHARACTERS = 2 * 10**7
CELLS = 2 * 10**8
NESTING = 100

TOO_DEEP = f"it is nested more than {NESTING} levels deep"


def require(what: str, size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise ValueError(f"{what} has over {limit:,} {unit}, which is the limit")


def require_file(path: PathLike, limit: int = TABLE_BYTES) -> None:
    require("it", Path(path).stat().st_size, limit, "bytes")


def shallow(content: Any) -> Any:
    level = [content]
    for _ in range(NESTING + 1):
        nested = [each for each in level if isinstance(each, dict | list)]
        if not nested:
            return content
        level = [
            part for one in nested for part in (one.values() if isinstance(one, dict) else one)
        ]
    raise ValueError(TOO_DEEP)
