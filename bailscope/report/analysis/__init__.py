"""From saved results to tables of statistics, with no model loaded."""

from bailscope.report.analysis.result import Analysis
from bailscope.report.analysis.sources import analyze

__all__ = ["Analysis", "analyze"]
