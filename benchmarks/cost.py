"""What each preset would run on Llama-shaped bfloat16 models, counted with no GPU."""

import argparse
import tempfile
from dataclasses import replace
from functools import partial

from random_models import config_of
from transformers import AutoTokenizer

from bailscope import study
from bailscope.models.engine import pace
from bailscope.models.engine.timing import parameters_per_token
from bailscope.models.loading.footprint import without_weights
from bailscope.models.loading.source import Source
from bailscope.study import chosen_items, cost, procedure
from bailscope.study.settings import Settings

_RATE = 400e12
# An H100's memory, less CUDA's own, and how many of them each model is given.
_CARD_BYTES, _CARDS = 78.5 * 2**30, {"8b": 1, "70b": 4}
# It has about the usual number of tokens in a prompt, and its template takes tools.
_TOKENIZER = "ibm-granite/granite-3.3-2b-instruct"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(f"| Model | Preset | Tokens | Steps | Shapes | At {_RATE / 1e12:.0f} TFLOP/s |")
    print("|---|---|--:|--:|--:|--:|")
    for size in _CARDS:
        with tempfile.TemporaryDirectory() as folder:
            config_of(size).save_pretrained(folder)
            AutoTokenizer.from_pretrained(_TOKENIZER).save_pretrained(folder)
            for preset in study.PRESETS:
                print(
                    f"| {size.upper()} | `{preset}` | {_cost(folder, size, preset)} |", flush=True
                )


def _cost(folder: str, size: str, preset: str) -> str:
    settings = Settings.of(model=folder, preset=preset, dtype="bfloat16", device="cpu")
    model, footprint = without_weights(Source(folder, settings))
    model.local.outline = replace(model.local.outline, pace=pace.ACCELERATOR)
    chosen = chosen_items.for_a_study(model, None, settings)
    work = cost.count(model, partial(procedure.measure, chosen, settings.unjudged()))
    memory = pace.usable(int(_CARDS[size] * _CARD_BYTES) - footprint.weights)
    steps = work.steps(footprint.room(pace.ACCELERATOR, memory), footprint.longest_packable)
    minutes = 2 * parameters_per_token(footprint.backend) * work.tokens / _RATE / 60
    return f"{work.tokens:,} | {steps.total():,} | {len(steps)} | {minutes:,.1f} min"


if __name__ == "__main__":
    main()
