"""Find, ablate and steer the directions behind refusal and bail in chat models."""

import lazy_loader

# Names load on first use (see __init__.pyi), so the help text and statistics never wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
