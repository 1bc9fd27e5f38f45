"""Know an error that a smaller pass could avoid."""

import torch

from bailscope.base.errors import BailscopeError

# Only CUDA has a class for it. On MPS and the CPU, torch offers nothing but these words.
_COMPLAINTS = ("out of memory", "can't allocate memory", "Invalid buffer size")


class TooLong(BailscopeError):
    """One sequence does not fit beside whatever else is on the device."""

    @classmethod
    def of(cls, tokens: int) -> "TooLong":
        return cls(
            f"The device ran out of memory on a single sequence of {tokens:,} tokens; use a "
            "smaller dtype, more devices, or shorter prompts or replies."
        )


def is_out_of_memory(error: BaseException) -> bool:
    said = any(words in str(error) for words in _COMPLAINTS)
    return isinstance(error, torch.OutOfMemoryError) or (isinstance(error, RuntimeError) and said)
