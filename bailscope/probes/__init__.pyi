from .monitoring import monitor as monitor
from .probe import Probe as Probe
from .probe import fit as fit
from .probe import load as load
from .validation import across as across
from .validation import baselines as baselines
from .validation import by_layer as by_layer
from .validation import transfer as transfer
