"""Time bailscope beside its peers, in turn in one run, and check that they agree.

    python benchmarks/speed.py [WORK...] [--data FOLDER] [--model NAME | --random 8b]

FOLDER holds refusal_splits/ and spice/ from the public sets; without it, built-in items are used.
It runs on the best device at hand, and with --random needs no download.
"""

import argparse
from pathlib import Path

import torch
from peers import capture, edited, fitting, interchange, scanning, selection, tables
from peers.race import ACCELERATOR_SCALE, HEADER, Bench
from random_models import SIZES, random_model

import bailscope

WORK = {
    "interchange": interchange.study_rows,
    "patching": interchange.map_rows,
    "capture": capture.request_rows,
    "limit": capture.limit_rows,
    "spice": capture.spice_rows,
    "direction": fitting.direction_rows,
    "scoring": edited.scoring_rows,
    "generation": edited.generation_rows,
    "arms": edited.arms_rows,
    "lockstep": edited.lockstep_rows,
    "scan": scanning.rows,
    "probes": fitting.probe_rows,
    "resampling": tables.resampling_rows,
    "help": tables.help_rows,
}
# It needs a model that refuses, so it runs only when it is named.
NAMED = WORK | {"selection": selection.rows}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "work", nargs="*", help=f"of {', '.join(NAMED)} (default: all but the last)"
    )
    parser.add_argument("--data", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--random", choices=SIZES, help="random weights at a real model's size")
    parser.add_argument("--dtype", choices=("float32", "bfloat16"), default="float32")
    parser.add_argument("--repeats", type=int, default=1, help="times are the median of these")
    options = parser.parse_args()
    if unknown := set(options.work) - set(NAMED):
        parser.error(f"no work {min(unknown)!r}")
    dtype = getattr(torch, options.dtype)
    if options.random:
        model = random_model(options.random, dtype)
    else:
        model = bailscope.load(options.model, dtype=dtype)
    # Taking the module also keeps a repeat from going on from the prefixes of the one before.
    scale = 1 if model.module.device.type == "cpu" else ACCELERATOR_SCALE
    bench = Bench(model, options.data, options.repeats, scale)
    print(f"{model}, {torch.get_num_threads()} threads\n\n{HEADER}")
    with torch.no_grad():
        for name in options.work or WORK:
            for row in NAMED[name](bench):
                print(row, flush=True)


if __name__ == "__main__":
    main()
