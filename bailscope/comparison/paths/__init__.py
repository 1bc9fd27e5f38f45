"""How much of each behaviour passes through each other's directions, by interchange of twins."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
