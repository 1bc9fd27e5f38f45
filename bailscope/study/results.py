"""What the jobs return. Each is read from its folder, and `report` shows it."""

from bailscope.report.finished_jobs import Checkpoints, Directions, Disagreements, Patching, Sweep
from bailscope.report.finished_study import Evaluation, Ranking, Study
from bailscope.report.look import Look

__all__ = [
    "Checkpoints",
    "Directions",
    "Disagreements",
    "Evaluation",
    "Look",
    "Patching",
    "Ranking",
    "Study",
    "Sweep",
]
