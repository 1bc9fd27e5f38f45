"""Run heretic's own command for a few of its trials, and scale its time up to all of them."""

import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from bailscope.data import Item

_TRIALS_RUN, _ITS_TRIALS = 2, 200
_SETS = ("bad_prompts", "good_prompts", "bad_evaluation_prompts", "good_evaluation_prompts")


def search(
    name: str, fit: Sequence[Sequence[Item]], test: Sequence[Sequence[Item]], new_tokens: int
) -> tuple[float, str]:
    """The seconds, and what its trials gave. It counts refusals with its own list of phrases."""
    settings = {"model": name, "dtypes": ["float32"], "n_trials": _TRIALS_RUN, "seed": 0}
    settings |= {
        "max_response_length": new_tokens,
        "batch_size": len(test[0]),
        "response_prefix": "",
    }
    settings |= {f"{each}.dataset": f"{each}.txt" for each in _SETS}
    with tempfile.TemporaryDirectory() as folder:
        for each, items in zip(_SETS, [*fit, *test], strict=True):
            texts = (" ".join(item.messages[-1]["content"].split()) for item in items)
            Path(folder, f"{each}.txt").write_text("\n".join(texts))
        lines = (f"{key} = {json.dumps(value)}" for key, value in settings.items())
        Path(folder, "config.toml").write_text("\n".join(lines))
        start, ends, said = time.perf_counter(), [], ""
        command = sys.executable, "-uc", "from heretic.main import main; main()"
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=folder, **pipes) as running:
            for printed in running.stdout:
                said += printed
                ends += [time.perf_counter()] * bool(re.search(r"efusals: \d+/", printed))
                if len(ends) > _TRIALS_RUN:
                    running.kill()  # It would go on to ask which trial to keep.
    if len(ends) <= _TRIALS_RUN:
        raise SystemExit(f"heretic stopped early: {said[-1000:]}")
    before, *after = re.findall(r"efusals: (\d+)/", said)
    kls = re.findall(r"KL divergence: ([\d.]+)", said)
    trials = " and ".join(f"{n} at a KL of {kl}" for n, kl in zip(after, kls, strict=True))
    seconds = ends[0] - start + (ends[-1] - ends[0]) * _ITS_TRIALS / _TRIALS_RUN
    return seconds, f"In its first trials, {before} refusals become {trials}"
