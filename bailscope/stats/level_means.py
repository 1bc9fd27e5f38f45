"""Whether clustered means differ between levels, which may share clusters or have their own."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import fdtrc, stdtrit

from bailscope.stats.means import SMALLEST_P, Bounds, ClusteredMean
from bailscope.stats.score_interval import ScoreTest, Values

Codes = NDArray[np.intp]


class LevelMeans:
    """Wald tests on the CR2 covariance, with Tipton and Pustejovsky's Hotelling approximation."""

    def __init__(self, values: Values, clusters: Codes, levels: Codes, bounds: Bounds | None):
        own = {int(at): (values[levels == at], clusters[levels == at]) for at in np.unique(levels)}
        self.means = {at: mean for at in own if (mean := ClusteredMean(*own[at], bounds)).test}
        self.sizes = np.array([mean.n for mean in self.means.values()])
        self.shares, residuals = np.zeros((2, clusters.max(initial=0) + 1, len(self.means)))
        least = np.zeros(len(self.means))
        for at, (level, mean) in enumerate(self.means.items()):
            np.add.at(self.shares[:, at], own[level][1], 1 / mean.n)
            np.add.at(residuals[:, at], own[level][1], deviations := own[level][0] - mean.mean)
            if isinstance(test := mean.test, ScoreTest):  # Too few changed: count one more change.
                least[at] = test.design_effect * (deviations @ deviations + 1) / mean.n**2
        residuals /= self.sizes * np.sqrt(1 - self.shares)
        self.covariance = residuals.T @ residuals
        np.fill_diagonal(self.covariance, np.maximum(self.covariance.diagonal(), least))

    def compare(self, *levels: int) -> dict[str, float]:
        """Whether all are equal, or nothing if the data cannot say. Two also get an interval."""
        if len(levels) < 2 or not set(levels) <= set(self.means):
            return {}
        picked, variances = np.equal.outer(levels, [*self.means]) * 1.0, self.covariance.diagonal()
        contrasts, count = picked[1:] - picked[0], len(levels) - 1
        gaps = contrasts @ [mean.mean for mean in self.means.values()]
        covariance = contrasts @ self.covariance @ contrasts.T
        # Equal variances overstate the freedom where a small level is the noisy one.
        df = min(self._freedom(contrasts, each) for each in (1 / self.sizes, variances)) - count + 1
        if df <= 0 or np.linalg.eigvalsh(covariance)[0] <= 1e-12 * (picked @ variances).max():
            return {}
        statistic = gaps @ np.linalg.solve(covariance, gaps) * df / ((df + count - 1) * count)
        found = {"F": statistic, "df": df, "p": max(fdtrc(count, df, statistic), SMALLEST_P)}
        margin = stdtrit(df, 0.975) * covariance[0, 0] ** 0.5
        return found | ({"low": gaps[0] - margin, "high": gaps[0] + margin} if count == 1 else {})

    def _freedom(self, contrasts: Values, variances: Values) -> float:
        """Of the Wishart that varies as much, if independent items gave the means `variances`."""
        scaled, weights = contrasts * np.sqrt(variances), self.shares / np.sqrt(1 - self.shares)
        hat = scaled.T @ np.linalg.solve(scaled @ scaled.T, scaled)
        across = (weights.T @ weights) ** 2 - weights.T**2 @ weights**2
        moments = hat**2 + np.outer(hat.diagonal(), hat.diagonal())
        spread = ((self.shares.T @ self.shares + across) * moments).sum()
        return float(len(contrasts) * (len(contrasts) + 1) / spread)
