"""From saved results to tables of statistics, with no model loaded."""

from bailscope.analysis.sources import analyze
from bailscope.tabulation.result import Analysis

__all__ = ["Analysis", "analyze"]
