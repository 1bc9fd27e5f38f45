"""The one exception that the command line shows as a plain line."""


class BailscopeError(ValueError):
    """Input that bailscope cannot use. The message names the cause."""


class UnfitPrompt(BailscopeError):
    """One conversation that the model cannot take, though it could take others."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason
        # From `generate`, the reply to each conversation, or None where there was none.
        self.replies: list[str | None] = []


def first_line(error: BaseException) -> str:
    """Another library's complaint, short enough to quote in a one-line message."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]
