"""What the jobs return. Each is read from its folder, and `report` shows it."""

from bailscope.report.results.jobs import Checkpoints, Directions, Disagreements, Patching, Sweep
from bailscope.report.results.look import Look
from bailscope.report.results.screen import Screen
from bailscope.report.results.studies import Evaluation, Ranking, Study

__all__ = [
    "Checkpoints",
    "Directions",
    "Disagreements",
    "Evaluation",
    "Look",
    "Patching",
    "Ranking",
    "Screen",
    "Study",
    "Sweep",
]
