"""The statistics. Each family has one file, with its functions, its states and its derivatives.

`statistic` says what a statistic must define, and `request` takes a call to its one node. `totals`
and `scaling` have the arithmetic in which states are finished.
"""

from nonan._stats.covariance import weighted_corr as weighted_corr
from nonan._stats.covariance import weighted_cov as weighted_cov
from nonan._stats.exponentials import log_softmax as log_softmax
from nonan._stats.exponentials import logsumexp as logsumexp
from nonan._stats.exponentials import softmax as softmax
from nonan._stats.losses import softmax_cross_entropy as softmax_cross_entropy
from nonan._stats.losses import softmax_kl_div as softmax_kl_div
from nonan._stats.matrices import correlation_matrix as correlation_matrix
from nonan._stats.matrices import covariance_matrix as covariance_matrix
from nonan._stats.norms import norm as norm
from nonan._stats.norms import normalize as normalize
from nonan._stats.options import Window as Window
from nonan._stats.products import matmul as matmul
from nonan._stats.statistic import STATISTICS as STATISTICS
from nonan._stats.sums import cross_entropy as cross_entropy
from nonan._stats.sums import weighted_mean as weighted_mean
from nonan._stats.sums import weighted_sum as weighted_sum
from nonan._stats.variance import weighted_std as weighted_std
from nonan._stats.variance import weighted_var as weighted_var
