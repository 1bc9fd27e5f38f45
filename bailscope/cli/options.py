"""Arguments that more than one command takes."""

import argparse

MODEL_HELP = "a chat model's name on the Hugging Face Hub, or its folder"


def add_run_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--items",
        metavar="FILE",
        help="your items, or a set from `bailscope data` (default: built-in)",
    )
    parser.add_argument("--out", metavar="DIR", help="the run's folder (default: one under runs/)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: the best at hand)")
    parser.add_argument("--dtype", choices=("float32", "bfloat16", "float16"))


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above zero")
    return int(text)
