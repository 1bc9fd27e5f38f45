"""What `bailscope study --dry-run` estimates for each preset on Llama-shaped bfloat16 models."""

import argparse
import tempfile

from random_models import config_of
from transformers import AutoTokenizer

from bailscope import study

_RATE = 400e12


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(f"| Model | Preset | Tokens | Memory | At {_RATE / 1e12:.0f} TFLOP/s |")
    print("|---|---|--:|--:|--:|")
    for size in ("8b", "70b"):
        with tempfile.TemporaryDirectory() as folder:
            config_of(size).save_pretrained(folder)
            AutoTokenizer.from_pretrained(study.DEFAULT_MODEL).save_pretrained(folder)
            for preset in study.PRESETS:
                found = study.estimate(folder, preset=preset, dtype="bfloat16")
                cost = f"{found.memory / 1e9:.0f} GB | {found.operations / _RATE / 60:,.2f} min"
                print(f"| {size.upper()} | `{preset}` | {found.tokens:,} | {cost} |", flush=True)


if __name__ == "__main__":
    main()
