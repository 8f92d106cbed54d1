"""Means and rates with 95 % confidence intervals.

Vehicles in one episode are not independent, so the sampling unit is a cluster of vehicles: a seed
or an episode. `weights` holds the size of each cluster, and defaults to equal sizes.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

_TAIL_PROBABILITY = 0.025
_RATE_TOLERANCE = 1e-12  # A smaller difference between two rates is a rounding error.


class Estimate(NamedTuple):
    """A point estimate and its interval. `low` and `high` are None if the sample is too small."""

    centre: float
    low: float | None = None
    high: float | None = None

    def extend_interval(self, low: float, high: float) -> "Estimate":
        """Return a copy whose interval also contains `[low, high]`."""
        if self.low is None or self.high is None:
            return Estimate(self.centre, low, high)
        return Estimate(self.centre, min(self.low, low), max(self.high, high))

    def clip_interval(self, minimum: float, maximum: float) -> "Estimate":
        """Return a copy whose interval is clipped to `[minimum, maximum]` but contains `centre`."""
        if self.low is None or self.high is None:
            return self
        low = max(self.low, min(minimum, self.centre))
        high = max(min(self.high, maximum), self.centre)
        return Estimate(self.centre, low, high)

    def shift_to(self, centre: float) -> "Estimate":
        """Return a copy at `centre`, with the interval shifted by the same offset."""
        if self.low is None or self.high is None:
            return Estimate(centre)
        offset = centre - self.centre
        return Estimate(centre, self.low + offset, self.high + offset)


def estimate_mean(values: Sequence[float], weights: Sequence[float] | None = None) -> Estimate:
    """Return the weighted mean of the clusters' `values`, with Student's t interval."""
    mean = float(np.average(values, weights=weights))
    if len(values) == 1:
        return Estimate(mean)
    sizes = np.ones(len(values)) if weights is None else np.asarray(weights)
    # A weighted mean is a ratio estimator, and these are its linearised residuals.
    residuals = (np.asarray(values) - mean) * sizes / sizes.mean()
    t_quantile = special.stdtrit(len(values) - 1, 1 - _TAIL_PROBABILITY)
    half_width = float(t_quantile * residuals.std(ddof=1) / math.sqrt(len(values)))
    return Estimate(mean, mean - half_width, mean + half_width)


def estimate_rate(
    rates: Sequence[float], trial_count: float, weights: Sequence[float] | None = None
) -> Estimate:
    """Return the weighted mean of the clusters' `rates`, from at most `trial_count` trials.

    The interval is the union of Student's t interval and the Korn-Graubard interval. The latter is
    the exact binomial interval for the number of independent trials that would give Student's
    half-width. It covers rare and skewed rates: if no cluster had an event, the sample variance is
    zero but the true rate need not be.
    """
    estimate = estimate_mean(rates, weights)
    rate = min(max(estimate.centre, 0.0), 1.0)
    if estimate.high is not None and max(rates) - min(rates) > _RATE_TOLERANCE:
        standard_error = (estimate.high - estimate.centre) / special.ndtri(1 - _TAIL_PROBABILITY)
        trial_count = min(trial_count, rate * (1 - rate) / standard_error**2)
    if math.isinf(trial_count):
        return Estimate(rate)
    low, high = compute_binomial_interval(rate, trial_count)
    return estimate.extend_interval(low, high).clip_interval(0.0, 1.0)


def estimate_rate_difference(
    differences: Sequence[float], trial_count: float, weights: Sequence[float] | None = None
) -> Estimate:
    """Return the mean of paired `differences` of rates, each side from `trial_count` trials.

    The half-width is at least the upper confidence limit of a rate with no observed event.
    """
    estimate = estimate_mean(differences, weights)
    if estimate.low is None or math.isinf(trial_count):
        return estimate
    _, min_half_width = compute_binomial_interval(0.0, trial_count)
    low, high = estimate.centre - min_half_width, estimate.centre + min_half_width
    return estimate.extend_interval(low, high).clip_interval(-1, 1)


def compute_binomial_interval(rate: float, trial_count: float) -> tuple[float, float]:
    """Return the Clopper-Pearson interval. The trial and event counts need not be integers."""
    event_count = rate * trial_count
    non_event_count = (1 - rate) * trial_count
    low, high = 0.0, 1.0
    if event_count:
        low = float(special.betaincinv(event_count, non_event_count + 1, _TAIL_PROBABILITY))
    if non_event_count:
        high = float(special.betaincinv(event_count + 1, non_event_count, 1 - _TAIL_PROBABILITY))
    return low, high
