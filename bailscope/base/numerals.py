"""Numbers as people read them. Zero has no minus sign, and a missing number is a dash."""

import math

MISSING = "–"


def number(value: float | None, style: str = ".2f") -> str:
    if value is None or not math.isfinite(value):
        return MISSING
    sign, rest = ("+", style[1:]) if style.startswith("+") else ("", style)
    return format(value, f"{sign}z{rest}")


def interval(low: float | None, high: float | None, style: str = ".2f") -> str:
    match number(low, style), number(high, style):
        case "–", "–":
            return "no interval"
        case "–", most:
            return f"at most {most}"
        case least, "–":
            return f"at least {least}"
        case ends:
            return " to ".join(ends)


def span(least: float | None, most: float | None, style: str = ".2f") -> str:
    """The range of some values, which may be only one."""
    return " to ".join(dict.fromkeys(number(each, style) for each in (least, most)))


def estimate(value: float | None, low: float | None, high: float | None, style: str = ".2f") -> str:
    shown = number(value, style)
    return shown if shown == MISSING else f"{shown} ({interval(low, high, style)})"
