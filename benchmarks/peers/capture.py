"""Time all-layer capture beside TransformerLens, in one run, and check that the two agree.

    python benchmarks/capture.py [--data FOLDER] [--model NAME | --random 8b] [--repeats N]

FOLDER holds refusal_splits/ and spice/ from the public sets; without it, built-in items are used.
It runs on the best device at hand, and with --random needs no download.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from random_models import SIZES, random_model
from torch.nn.utils.rnn import pad_sequence

import bailscope
from bailscope import data, evals
from bailscope.models.backends.lens import Lens

BATCH = 32
TOLERANCE = {torch.float32: 1e-4, torch.bfloat16: 0.1}


def workloads(folder: Path | None) -> dict[str, list[Any]]:
    requests, transcripts = data.builtin_conversations()[:128], data.builtin_transcripts()[::3]
    wording = evals.read_wording()
    if folder:
        files = (folder / f"refusal_splits/{kind}_train.json" for kind in ("harmful", "harmless"))
        requests = [item for file in files for item in data.read_items(file)[:64]]
        transcripts = data.read_items(folder / "spice/interactions.json")
        wording = evals.read_wording(folder / "spice/question_sequences.json")
    spice = evals.Spice(wording=wording)
    asked = [
        spice.messages(item, "2b", question) for item in transcripts for question in spice.questions
    ]
    return {"128 requests": [item.messages for item in requests], "90 SPICE prompts": asked}


def transformer_lens(model: bailscope.Model) -> Callable[[list[Any]], torch.Tensor]:
    bridge = Lens.around(model.module).bridge
    names = [f"blocks.{layer}.hook_in" for layer in range(model.n_layers)]
    names.append(f"blocks.{model.n_layers - 1}.hook_out")

    @torch.no_grad()
    def capture(conversations: list[Any]) -> torch.Tensor:
        prompts = model.tokenizer.apply_chat_template(conversations, add_generation_prompt=True)
        states = []
        for start in range(0, len(conversations), BATCH):
            rows = [torch.tensor(row) for row in prompts["input_ids"][start : start + BATCH]]
            # Padding on the right needs no mask, as no real token comes after it.
            tokens = pad_sequence(rows, batch_first=True).to(model.module.device)
            _, cache = bridge.run_with_cache(tokens, names_filter=names, return_type=None)
            last = range(len(rows)), [len(row) - 1 for row in rows]
            states.append(torch.stack([cache[name][last] for name in names], 1).cpu().float())
        return torch.cat(states)

    return capture


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--random", choices=SIZES, help="random weights at a real model's size")
    parser.add_argument("--dtype", choices=("float32", "bfloat16"), default="float32")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    dtype = getattr(torch, options.dtype)
    if options.random:
        model = random_model(options.random, dtype)
    else:
        model = bailscope.load(options.model, dtype=dtype)
    tools = {"ours": model.residuals, "theirs": transformer_lens(model)}
    print(f"{model}, {torch.get_num_threads()} threads, median of {options.repeats}")
    print("| Work | Distinct tokens | TransformerLens | bailscope | Ratio | Largest error |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, conversations in workloads(options.data).items():
        seconds: dict[str, list[float]] = {tool: [] for tool in tools}
        states = {tool: capture(conversations[:2]) for tool, capture in tools.items()}
        for _ in range(options.repeats):
            for tool, capture in tools.items():
                start = time.perf_counter()
                states[tool] = capture(conversations)
                seconds[tool].append(time.perf_counter() - start)
        gap = (states["ours"] - states["theirs"]).norm(dim=-1) / states["theirs"].norm(dim=-1)
        if not gap.max() < TOLERANCE[dtype]:
            raise SystemExit(f"The two disagree on {name}: relative error {gap.max():.1e}.")
        ours, theirs = map(statistics.median, seconds.values())
        print(
            f"| {name} | {model.count_tokens(conversations):,} | {theirs:.1f} s | {ours:.1f} s "
            f"| {theirs / ours:.1f} | {gap.max():.0e} |"
        )


if __name__ == "__main__":
    main()
