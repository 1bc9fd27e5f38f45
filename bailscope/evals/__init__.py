"""Refusal, bail, SPICE and task preference, each runnable under any edit."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
