"""How often the test that an effect differs by a tag rejects a true null, and finds a real gap.

python benchmarks/interaction.py [--repeats 1000] [--seed 0] [--clusters 12 40] [--gap 0]

Under the null the edit has one and the same effect, which is not zero, at every level. With a
`--gap` it is that much larger at the rarest level, and the shares are the test's power.
"""

import argparse
from itertools import product

import numpy as np
from scipy.special import ndtri

from bailscope.stats.level_means import LevelMeans

SHARES = {2: [1 / 3, 2 / 3], 3: [1 / 4, 1 / 4, 1 / 2]}
SCORES = ("log-odds", "log-odds, rare level 3 times as noisy", "0/1, 60% to 31%", "0/1, 10% to 2%")


def design(rng, clusters, levels, within):
    """Each item's cluster and level. Cluster sizes are log-normal, with median 6 and σ 0.6."""
    sizes = np.ceil(rng.lognormal(np.log(6), 0.6, clusters)).astype(int)
    cluster = np.repeat(np.arange(clusters), sizes)
    if within:
        return cluster, rng.choice(levels, len(cluster), p=SHARES[levels])
    return cluster, np.searchsorted(np.cumsum(SHARES[levels]) * clusters, cluster + 0.5)


def changes(rng, score, cluster, level, gap):
    """The edit's effect varies by cluster, by level within a cluster, and by item."""
    clusters, items, shift = cluster[-1] + 1, len(cluster), -0.9 - gap * (level == 0)
    by_arm = rng.normal(0, 0.4, (2, clusters))[:, cluster] + rng.normal(0, 0.5, (2, items))
    by_arm += rng.normal(0, 0.3, (2, clusters, 3))[:, cluster, level]
    if score.startswith("log-odds"):
        scale = np.where(level == 0, 3 if "noisy" in score else 1, 1)
        return shift + scale * (by_arm[1] - by_arm[0]), None
    latent = rng.normal(0, 0.7, clusters)[cluster] + rng.normal(0, 0.7, items) + by_arm
    spread = np.linalg.norm([0.7, 0.7, 0.4, 0.5, 0.3])
    threshold = -spread * ndtri(0.6 if "60%" in score else 0.1)
    return 1.0 * (latent[1] + shift > threshold) - (latent[0] > threshold), (-1, 1)


def rejected(score, clusters, levels, within, repeats, seed=0, gap=0.0):
    """The share of p < 0.05 among the studies that gave a p, and the share that gave none."""
    rng, p = np.random.default_rng([seed, SCORES.index(score), clusters, levels, within]), []
    for _ in range(repeats):
        cluster, level = design(rng, clusters, levels, within)
        values, bounds = changes(rng, score, cluster, level, gap)
        found = LevelMeans(values, cluster, level, bounds).compare(*range(levels))
        p += [found["p"]] if found else []
    return np.mean(np.less(p, 0.05)), 1 - len(p) / repeats


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--clusters", type=int, nargs="+", default=[12, 40])
    parser.add_argument("--gap", type=float, default=0.0)
    run = vars(parser.parse_args())
    counts, untested = run.pop("clusters"), 0.0
    print(f"Percentages of p < 0.05, for {counts} clusters\n")
    print("| Score | Within, 2 levels | Within, 3 | Between, 2 | Between, 3 |\n|---|" + "--:|" * 4)
    for score in SCORES:
        cells = []
        for within, levels in product((True, False), SHARES):
            shares, none = zip(
                *(rejected(score, count, levels, within, **run) for count in counts), strict=True
            )
            cells.append(", ".join(f"{100 * share:.1f}" for share in shares))
            untested = max(untested, *none)
        print("|", " | ".join([score, *cells]), "|", flush=True)
    print(f"\nAt most {untested:.1%} of a design's studies gave no p.")


if __name__ == "__main__":
    main()
