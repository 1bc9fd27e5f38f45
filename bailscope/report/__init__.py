"""One HTML page from a run's saved files, with no model loaded."""

from bailscope.report.page import write

__all__ = ["write"]
