from .page import write as write
from .saving import save as save
