"""Statistics that respect clusters. Nothing here needs a model, or torch."""

from bailscope.stats.association import association
from bailscope.stats.bayes import posterior_contrasts, posterior_ordering, posteriors
from bailscope.stats.by_tag import effects_by_tag
from bailscope.stats.effects import effects
from bailscope.stats.logit import cluster_logit
from bailscope.stats.means import Estimate, cluster_mean
from bailscope.stats.mixed import mixed_logit
from bailscope.stats.p_values import benjamini_hochberg, holm
from bailscope.stats.paired import clusters_needed, equivalence_test, paired_test
from bailscope.stats.permutation import cluster_permutation
from bailscope.stats.proportions import proportions
from bailscope.stats.resampling import cluster_bootstrap, leave_one_cluster_out
from bailscope.stats.signs import sign_tests
from bailscope.stats.wild_bootstrap import wild_cluster_bootstrap

__all__ = [
    "Estimate",
    "association",
    "benjamini_hochberg",
    "cluster_bootstrap",
    "cluster_logit",
    "cluster_mean",
    "cluster_permutation",
    "clusters_needed",
    "effects",
    "effects_by_tag",
    "equivalence_test",
    "holm",
    "leave_one_cluster_out",
    "mixed_logit",
    "paired_test",
    "posterior_contrasts",
    "posterior_ordering",
    "posteriors",
    "proportions",
    "sign_tests",
    "wild_cluster_bootstrap",
]
