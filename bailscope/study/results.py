"""What the jobs return. Each is read from its folder, and `report` shows it."""

from bailscope.report.finished_jobs import Checkpoints, Disagreements, Sweep
from bailscope.report.finished_study import Evaluation, Ranking, Study

__all__ = ["Checkpoints", "Disagreements", "Evaluation", "Ranking", "Study", "Sweep"]
