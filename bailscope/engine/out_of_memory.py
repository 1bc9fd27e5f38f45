"""Know an error that a smaller pass could avoid."""

import torch

# Only CUDA has a class for it. On MPS and the CPU, torch offers nothing but these words.
_COMPLAINTS = ("out of memory", "can't allocate memory")


def is_out_of_memory(error: BaseException) -> bool:
    said = any(words in str(error) for words in _COMPLAINTS)
    return isinstance(error, torch.OutOfMemoryError) or (isinstance(error, RuntimeError) and said)
