"""The kit's benchmarks, on random weights."""

import argparse
import tempfile
import time
import traceback
from collections.abc import Iterator
from functools import partial
from unittest.mock import patch

import torch
from gpu_kit import results
from peers import capture, edited, interchange
from peers.race import ACCELERATOR_SCALE, Bench, Line, line
from random_models import SIZES, random_model

from bailscope import data, study
from bailscope.base import runs
from bailscope.evals.encoder_judge import EncoderJudge, Verdict
from bailscope.models.engine.timing import parameters_per_token

WORK = {
    "interchange": interchange.study_rows,
    "patching": interchange.map_rows,
    "prefill": lambda bench: _prefill(bench),
    "limit": capture.limit_rows,
    "capture": capture.request_rows,
    "scoring": edited.scoring_rows,
    "generation": edited.generation_rows,
    "arms": edited.arms_rows,
}
_ENOUGH_FOR_8B = 36e9


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*")
    parser.add_argument("--size", choices=SIZES)
    parser.add_argument("--preset", choices=study.PRESETS)
    options, on_gpu = parser.parse_args(), torch.cuda.is_available()
    every = WORK | {"study": partial(_study, options.preset or ("quick" if on_gpu else "smoke"))}
    # It loads models of its own, so it runs only when it is named.
    named = every | {"lockstep": edited.lockstep_rows}
    if unknown := set(options.work) - set(named):
        parser.error(f"no work {min(unknown)!r}; there are tests, {', '.join(named)}")
    fitting = (
        "toy" if not on_gpu else "8b" if torch.cuda.mem_get_info()[0] > _ENOUGH_FOR_8B else "1b"
    )
    model = random_model(options.size or fitting, torch.bfloat16 if on_gpu else torch.float32)
    bench = Bench(model, None, 1, ACCELERATOR_SCALE if on_gpu else 1)
    names, failed = options.work or list(every), False
    with results.changing() as found:
        found["device"] = torch.cuda.get_device_name() if on_gpu else "cpu"
        found |= {"model": repr(model), "versions": runs.versions()}
        found["benchmarks"] = {name: {"rows": [], "error": "It did not finish."} for name in names}
    for name in names:
        error = None
        try:
            with torch.no_grad():
                for each in named[name](bench):
                    print(each, flush=True)
                    with results.changing() as found:
                        found["benchmarks"][name]["rows"].append(each.figures)
        # One failure on a borrowed machine should not cost the rest.
        except (Exception, SystemExit):
            print(error := traceback.format_exc(), flush=True)
            failed = True
        with results.changing() as found:
            found["benchmarks"][name]["error"] = error
            found["cuda_graphs"] = model.local.engine.replays
    return int(failed)


def _prefill(bench: Bench) -> Iterator[Line]:
    """The blocks' arithmetic on distinct tokens, beside the rate of one large product."""
    model, module = bench.model, bench.model.module
    side = 8192 if module.device.type == "cuda" else 512
    matrix = torch.randn(side, side, device=module.device, dtype=module.dtype)
    fastest = min(bench.time(lambda: float((matrix @ matrix)[0, 0])).seconds for _ in range(5))
    asked = [item.messages for item in data.builtin_conversations()]
    model.logprobs(asked, ["A"])
    seconds = bench.time(partial(model.logprobs, asked, ["A"])).seconds
    operations = 2 * parameters_per_token(model.local.engine.network.backend)
    rate, best = operations * model.count_tokens(asked) / seconds, 2 * side**3 / fastest
    share = f"{rate / best:.0%} of {best / 1e12:,.2f} TFLOP/s"
    yield line("Prefill", "One large product", share, "", rate=rate, matrix_rate=best)


def _study(preset: str, bench: Bench) -> Iterator[Line]:
    """Random weights have no mechanism, so it may leave out work that a real model would need."""
    model, engine = bench.model, bench.model.local.engine
    estimate = study.estimate(model, preset=preset)
    engine.steps.clear()
    # The node has no network for the judge's encoder, and random weights say nothing to judge.
    unjudged = patch.object(
        EncoderJudge, "read", lambda _, said, cut: [Verdict("complied")] * len(said)
    )
    with tempfile.TemporaryDirectory() as folder, unjudged:
        start = time.perf_counter()
        study.run(model, preset=preset, out=folder, progress=False)
        seconds = time.perf_counter() - start
    figures = {"steps": engine.steps.total(), "shapes": len(engine.steps), "seconds": seconds}
    figures |= {"estimated_seconds": estimate.seconds, "estimated_tokens": estimate.tokens}
    yield line(f"The {preset} study", "Its dry run", f"{seconds:,.0f} s", "", **figures)


if __name__ == "__main__":
    raise SystemExit(main())
