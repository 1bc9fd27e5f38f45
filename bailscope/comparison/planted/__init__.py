"""Tiny chat models whose mechanism is known, to check the study against."""

import lazy_loader

# Names load on first use, so that the help text can list the kinds without waiting for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
