"""The whole comparison: fit, select, test, and give a verdict."""

from bailscope.study.config import read_config
from bailscope.study.finished import Ranking, Study, compare
from bailscope.study.launch import DEFAULT_MODEL, estimate, rank_methods, run
from bailscope.study.presets import PRESETS, Preset, Sizes

__all__ = [
    "DEFAULT_MODEL",
    "PRESETS",
    "Preset",
    "Ranking",
    "Sizes",
    "Study",
    "compare",
    "estimate",
    "rank_methods",
    "read_config",
    "run",
]
