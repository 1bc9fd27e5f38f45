"""The steps by which a study asks whether two behaviours are one mechanism, to call one by one."""

import lazy_loader

# Names load on first use, so that a verdict from saved results never waits for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
