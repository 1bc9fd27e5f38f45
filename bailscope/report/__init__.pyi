from .page import write as write
from .saving import save_analysis as save_analysis
from .script import of_trials as of_trials
