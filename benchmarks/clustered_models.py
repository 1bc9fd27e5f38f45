"""How often the wild cluster bootstrap's and the mixed model's 95% intervals cover the truth.

python benchmarks/clustered_models.py [--repeats 200] [--seed 0]
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit
from statsmodels.genmod.bayes_mixed_glm import BinomialBayesMixedGLM

from bailscope.stats.mixed import mixed_logit
from bailscope.stats.wild_bootstrap import wild_cluster_bootstrap

CLUSTERS, ROWS, CLUSTER_SD, LOG_ODDS_RATIO = 24, 16, 1.5, 1.0

# Whether the factor varies within clusters, and the standard deviation of its effect across them.
DESIGNS = {
    "Between clusters": (False, 0.0),
    "Within clusters": (True, 0.0),
    "Within, effect varies": (True, 1.5),
}


def rate_difference(effect_sd: float) -> float:
    logits = stats.norm.ppf(
        (np.arange(10_000) + 0.5) / 10_000, 0, np.hypot(CLUSTER_SD, effect_sd / 2)
    )
    return (expit(logits + LOG_ODDS_RATIO / 2) - expit(logits - LOG_ODDS_RATIO / 2)).mean()


def covered(rng: np.random.Generator, within: bool, effect_sd: float) -> dict[str, bool]:
    cluster = np.repeat(np.arange(CLUSTERS), ROWS)
    level = (np.arange(len(cluster)) if within else cluster) % 2
    effect = rng.normal(LOG_ODDS_RATIO, effect_sd, CLUSTERS)[cluster]
    rate = expit(rng.normal(0, CLUSTER_SD, CLUSTERS)[cluster] + effect * (level - 0.5))
    table = pd.DataFrame({"y": rng.binomial(1, rate), "level": level, "cluster": cluster})
    wild = wild_cluster_bootstrap(table, "y", "level", "cluster", draws=999).iloc[0]
    mixed = mixed_logit(table, "y", "level", "cluster").iloc[0]
    design = np.column_stack([np.ones(len(level)), level])
    model = BinomialBayesMixedGLM(
        table["y"].to_numpy(), design, np.eye(CLUSTERS)[cluster], np.zeros(CLUSTERS, int)
    )
    with warnings.catch_warnings(action="ignore"):
        variational = model.fit_vb(mean=np.zeros(CLUSTERS + 3), sd=np.ones(CLUSTERS + 3))
    error = abs(variational.fe_mean[1] - LOG_ODDS_RATIO) / variational.fe_sd[1]
    return {
        "wild_cluster_bootstrap": wild.low <= rate_difference(effect_sd) <= wild.high,
        "mixed_logit": mixed.odds_ratio_low <= np.exp(LOG_ODDS_RATIO) <= mixed.odds_ratio_high,
        "statsmodels, variational": error <= stats.norm.ppf(0.975),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    run = parser.parse_args()
    rng = np.random.default_rng(run.seed)
    coverage = {
        name: pd.DataFrame(covered(rng, *design) for _ in range(run.repeats)).mean()
        for name, design in DESIGNS.items()
    }
    print(pd.DataFrame(coverage).T.to_string(float_format="{:.1%}".format))


if __name__ == "__main__":
    main()
