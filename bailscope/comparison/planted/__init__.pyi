from .folder import write as write
from .mechanisms import KINDS as KINDS
