"""Log-likelihood ratios of counts. By Chernoff's bound, chance exceeds x with probability e^-x."""

from shoal.numeric.arrays import kernel
from shoal.numeric.logarithm import compute_log


@kernel
def compute_binomial_evidence(count: int, trial_count: int, probability: float) -> float:
    """Return the log-likelihood ratio of `count` successes against `probability`."""
    evidence, failure_count = 0.0, trial_count - count
    if count > 0:
        evidence += count * compute_log(count / (trial_count * probability))
    if failure_count > 0:
        evidence += failure_count * compute_log(failure_count / (trial_count * (1 - probability)))
    return evidence


@kernel
def compute_excess_evidence(count: int, trial_count: int, probability: float) -> float:
    """Return the evidence that `count` is above its expected value, or 0 if it is not above."""
    if count <= trial_count * probability:
        return 0.0
    return compute_binomial_evidence(count, trial_count, probability)
