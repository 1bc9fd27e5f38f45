"""Arguments that more than one command takes."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any

from bailscope import choices

if TYPE_CHECKING:
    from bailscope.loading.options import Loading

MODEL_HELP = "a chat model's name on the Hugging Face Hub, or its folder"


def add_run_options(parser: argparse.ArgumentParser, served: bool = False) -> None:
    parser.add_argument(
        "--items",
        metavar="FILE",
        help="your items, or a set from `bailscope data` (default: built-in)",
    )
    parser.add_argument("--out", metavar="DIR", help="the run's folder (default: one under runs/)")
    parser.add_argument("--seed", type=int, default=0, help="for splits and samples (default: 0)")
    add_model_options(parser, served)


def add_design_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--preset", choices=("smoke", "quick", "full"), help="default: quick")
    parser.add_argument("--wording", metavar="FILE", help="a wording's file, `default` or `brief`")
    parser.add_argument(
        "--contrast",
        choices=("scores", "content"),
        help="fit on the model's own scores (default) or on the items' tags",
    )
    parser.add_argument(
        "--selection",
        choices=choices.SELECTIONS,
        help="how a direction's layer and site are chosen (default: ablation)",
    )


def given(options: argparse.Namespace, *others: str) -> dict[str, Any]:
    """The flags that were given, but for `others`, as keyword arguments."""
    left_out = ("run", *others)
    return {
        k: value for k, value in vars(options).items() if value is not None and k not in left_out
    }


def loading(options: argparse.Namespace) -> Loading:
    from bailscope.loading.options import Loading

    return Loading.of(**{k: v for k, v in given(options).items() if k in Loading.model_fields})


def add_model_options(parser: argparse.ArgumentParser, served: bool) -> None:
    add = parser.add_argument_group("model").add_argument
    # A command that needs activations still takes the flag, in order to say why it cannot.
    url_help = "an OpenAI-compatible server that has the model; its key is BAILSCOPE_API_KEY"
    add("--endpoint", metavar="URL", help=url_help if served else argparse.SUPPRESS)
    if served:
        add("--concurrency", type=positive, metavar="N", help="requests to it at once (8)")
    add("--revision", help="a branch, tag or commit on the Hub")
    add("--backend", choices=("torch", "transformer_lens", "nnsight"), help="default: torch")
    add("--device", help="such as cpu or cuda:1 (default: the best at hand)")
    add("--device-map", metavar="MAP", help="such as auto, to spread the model over devices")
    add("--dtype", choices=("float32", "bfloat16", "float16"), help="default: float32 on a CPU")
    add("--chat-template", metavar="FILE", help="a Jinja template, in place of the model's")
    add("--thinking", type=_switch, metavar="on|off", help="default: as the template has it")
    add("--trust-remote-code", action="store_true", default=None, help="run the model's own code")
    add("--workers", type=positive, metavar="N", help="spread the work over N copies, with Ray")
    add("--ray", metavar="ADDRESS", help="the Ray cluster to run them on, such as auto")


def _switch(text: str) -> bool:
    if text not in ("on", "off"):
        raise argparse.ArgumentTypeError(f"{text!r} is not on or off")
    return text == "on"


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above zero")
    return int(text)
