"""The whole comparison: fit, select, test and report."""

from bailscope.study.presets import PRESETS, Preset, Sizes
from bailscope.study.running import DEFAULT_MODEL, Study, run

__all__ = ["DEFAULT_MODEL", "PRESETS", "Preset", "Sizes", "Study", "run"]
