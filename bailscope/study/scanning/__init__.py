"""Find where a model would leave, in real conversations."""

from bailscope.report.results.jobs import Scan
from bailscope.study.scanning.scanner import scan

__all__ = ["Scan", "scan"]
