"""How often the default paired test rejects a true null, and its 95% interval covers the truth.

python benchmarks/calibration.py [--repeats 4000] [--seed 0]
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import stats

from bailscope.stats.means import cluster_mean

Sizes = Callable[[np.random.Generator, int], np.ndarray]


def unequal(rng: np.random.Generator, clusters: int) -> np.ndarray:
    return np.ceil(rng.lognormal(np.log(6), 0.6, clusters)).astype(int)


def very_unequal(rng: np.random.Generator, clusters: int) -> np.ndarray:
    return np.ceil(rng.lognormal(np.log(3), 1.5, clusters)).astype(int)


def one_to_three(rng: np.random.Generator, clusters: int) -> np.ndarray:
    return rng.integers(1, 4, clusters)


@dataclass(frozen=True)
class LogOdds:
    """The edit moves each cluster by its own amount, which is a third of the variance."""

    shift: float = -1.0
    bounds = None

    def truth(self, shift: float) -> float:
        return shift

    def changes(self, rng: np.random.Generator, cluster: np.ndarray, shift: float) -> np.ndarray:
        return shift + rng.normal(0, 0.7, cluster[-1] + 1)[cluster] + rng.normal(size=len(cluster))


@dataclass(frozen=True)
class Refusals:
    """An item is refused when a latent score is positive; `answers` to it are averaged.

    The score's standard deviations are 0.7 for the cluster and 0.7 for the item, shared by the
    arms, and 0.5 for the cluster and 0.5 for the answer, drawn afresh in each arm.
    """

    before: float = 0.6
    shift: float = -0.9
    answers: int = 1
    bounds = (-1, 1)
    spread = float(np.linalg.norm([0.7, 0.7, 0.5, 0.5]))

    def truth(self, shift: float) -> float:
        return stats.norm.cdf(stats.norm.ppf(self.before) + shift / self.spread) - self.before

    def changes(self, rng: np.random.Generator, cluster: np.ndarray, shift: float) -> np.ndarray:
        clusters, items = cluster[-1] + 1, len(cluster)
        shared = rng.normal(0, 0.7, clusters)[cluster] + rng.normal(0, 0.7, items)
        by_arm = rng.normal(0, 0.5, (2, clusters))[:, cluster] + [[0], [shift]]
        latent = shared + by_arm + rng.normal(0, 0.5, (self.answers, 2, items))
        before, after = (latent > -self.spread * stats.norm.ppf(self.before)).mean(axis=0)
        return after - before


CASES = (
    ("log-odds", LogOdds(), unequal, (12, 30, 100)),
    ("refusals", Refusals(), unequal, (12, 30, 100)),
    ("refusals", Refusals(), one_to_three, (6, 12, 36)),
    ("refusals, mean of 4", Refusals(answers=4), one_to_three, (6, 12, 36)),
    ("log-odds", LogOdds(), very_unequal, (12, 30)),
    ("rare refusals", Refusals(before=0.05), very_unequal, (12, 30)),
)


def simulate(
    scores: LogOdds | Refusals, sizes: Sizes, clusters: int, shift: float, repeats: int, seed: int
) -> tuple[float, float, float, float]:
    """The shares of studies that reject zero and that cover the truth: default, then naive."""
    rng, truth = np.random.default_rng([seed, clusters, shift != 0]), scores.truth(shift)
    outcomes = []
    for _ in range(repeats):
        cluster = np.repeat(np.arange(clusters), sizes(rng, clusters))
        changes = scores.changes(rng, cluster, shift)
        default = cluster_mean(changes, cluster, bounds=scores.bounds)
        # The naive test is the paired t test, which takes every item as independent.
        margin = stats.t.ppf(0.975, len(changes) - 1) * changes.std(ddof=1) / len(changes) ** 0.5
        naive = abs(changes.mean()) > margin, abs(changes.mean() - truth) <= margin
        outcomes.append((default.p < 0.05, default.low <= truth <= default.high, *naive))
    return tuple(np.mean(outcomes, axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=4000)
    parser.add_argument("--seed", type=int, default=0)
    run = vars(parser.parse_args())
    print("| Score | Sizes | Clusters | Rejects a true null | naive | Covers | naive | Power |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for name, scores, sizes, counts in CASES:
        for clusters in counts:
            rejects, _, naive_rejects, _ = simulate(scores, sizes, clusters, 0, **run)
            power, covers, _, naive_covers = simulate(scores, sizes, clusters, scores.shift, **run)
            shares = (rejects, naive_rejects, covers, naive_covers, power)
            cells = (
                name,
                sizes.__name__.replace("_", " "),
                clusters,
                *map("{:.1%}".format, shares),
            )
            print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
