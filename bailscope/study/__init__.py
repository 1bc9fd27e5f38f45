"""The whole comparison: fit, select, test, and give a verdict."""

from bailscope.study.config import read_config
from bailscope.study.finished import Study, compare
from bailscope.study.presets import PRESETS, Preset, Sizes
from bailscope.study.running import DEFAULT_MODEL, estimate, run

__all__ = [
    "DEFAULT_MODEL",
    "PRESETS",
    "Preset",
    "Sizes",
    "Study",
    "compare",
    "estimate",
    "read_config",
    "run",
]
