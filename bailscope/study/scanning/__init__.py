"""Find where a model would leave, in real conversations."""

from bailscope.study.scanning.scanner import Scan, scan

__all__ = ["Scan", "scan"]
