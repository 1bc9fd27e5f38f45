"""The one exception that the command line shows as a plain line."""


class BailscopeError(ValueError):
    """Input that bailscope cannot use. The message names the cause."""


def first_line(error: BaseException) -> str:
    """Another library's complaint, short enough to quote in a one-line message."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]
