"""What the tests need of the machine that they run on."""

import os
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
COMMAND = [sys.executable, "-c", "import sys, bailscope.cli; sys.exit(bailscope.cli.main())"]


def require(found, absence):
    """A user's clone skips what CI must run."""
    if not found:
        assert not os.environ.get("CI"), absence
        pytest.skip(absence)
