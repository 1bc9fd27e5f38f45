"""Peak memory and time from 2,000 to 20,000 items, each run in a process of its own.

The last row keeps the residuals in memory, to show that this model would make growth visible.
"""

import argparse
import multiprocessing
import random
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from random_models import SIZES, random_model

import bailscope
from bailscope import activations, data, directions, steering

COUNTS = (2_000, 20_000)
WORDS_IN_A_PROMPT = 2
MOST_GROWTH = 0.25


def to_disk(model: bailscope.Model, prompts: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        stored, odd = activations.capture(model, prompts, folder), np.arange(len(prompts)) % 2 == 1
        stored[odd].mean() - stored[~odd].mean()


def fit(model: bailscope.Model, prompts: list[str]) -> None:
    directions.fit(model, prompts[::2], prompts[1::2], layer=model.n_layers // 2)


def interchange(model: bailscope.Model, prompts: list[str]) -> None:
    prompts = list(dict.fromkeys(prompts))
    twins = list(zip(prompts[::2], prompts[1::2], strict=False))
    edit = steering.Patch(model.n_layers // 2, twins)
    model.logprobs([each for pair in twins for each in pair], ["A"], edit)


def in_memory(model: bailscope.Model, prompts: list[str]) -> None:
    model.residuals(prompts)


WORK = {
    "`activations.capture`, then class means at every layer": to_disk,
    "`directions.fit`": fit,
    "`model.logprobs` under `Patch`": interchange,
    "`model.residuals`, for contrast": in_memory,
}


def measure(work: str, size: str, count: int) -> tuple[float, float]:
    text = " ".join(item.messages[0]["content"] for item in data.builtin_conversations())
    words, chance = sorted(set(text.split())), random.Random(0)
    prompts = [" ".join(chance.choices(words, k=WORDS_IN_A_PROMPT)) for _ in range(count)]
    model, start = random_model(size), time.perf_counter()
    WORK[work](model, prompts)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.perf_counter() - start, peak / (2**20 if sys.platform == "darwin" else 2**10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--random", choices=SIZES, default="thin")
    size, spawn = parser.parse_args().random, multiprocessing.get_context("spawn")
    print(
        "| Work | 2,000 items | 20,000 items | Memory grows | Time grows |\n|---|--:|--:|--:|--:|"
    )
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as fresh:
        for work, function in WORK.items():
            few, many = (fresh.submit(measure, work, size, count).result() for count in COUNTS)
            growth = many[1] / few[1] - 1
            cells = (f"{seconds:.1f} s, {memory:,.0f} MB" for seconds, memory in (few, many))
            print(f"| {work} | {' | '.join(cells)} | {growth:.0%} | {many[0] / few[0]:.1f} times |")
            if growth >= MOST_GROWTH and function is not in_memory:
                raise SystemExit(f"Memory grew by more than {MOST_GROWTH:.0%}.")


if __name__ == "__main__":
    main()
