"""From saved results to tables of statistics, with no model loaded."""

from bailscope.evals.tabulation.result import Analysis
from bailscope.report.analysis.sources import analyze

__all__ = ["Analysis", "analyze"]
