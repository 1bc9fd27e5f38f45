"""Items: reading them, the built-in and public ones, and splitting them by cluster."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
