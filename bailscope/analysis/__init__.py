"""From saved results to tables of statistics, with no model loaded."""

from bailscope.analysis.result import Analysis
from bailscope.analysis.sources import analyze

__all__ = ["Analysis", "analyze"]
