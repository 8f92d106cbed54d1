"""Checks each estimate against computed values, and each interval's coverage by simulation."""

import numpy as np
import pytest

from opencda_marl.evaluation.measures import (
    estimate_difference,
    estimate_over_episodes,
    estimate_over_seeds,
    merge_blocks,
)
from opencda_marl.evaluation.statistics import compute_binomial_interval, estimate_mean

SIMULATION_COUNT = 1000
# 95 % minus three standard errors of the simulation.
MIN_COVERAGE = 0.93


def make_block(vehicle_count, collision_count=0, timeout_count=0, delay_s=1.0):
    return {
        "vehicles": vehicle_count,
        "success_rate": 1 - (collision_count + timeout_count) / vehicle_count,
        "collision_rate": collision_count / vehicle_count,
        "timeout_rate": timeout_count / vehicle_count,
        "mean_delay_s": delay_s,
    }


def measure_coverage(sample_estimate, true_value):
    """Return the fraction of the intervals from `sample_estimate` that contain `true_value`."""
    rng = np.random.default_rng(0)
    estimates = [sample_estimate(rng) for _ in range(SIMULATION_COUNT)]
    return np.mean([low <= true_value <= high for _, low, high in estimates])


def sample_collision_block(rng, vehicle_count, rate):
    """Return a block in which each pair of vehicles collides with probability `rate`."""
    return make_block(vehicle_count, collision_count=2 * rng.binomial(vehicle_count // 2, rate))


def test_mean_has_student_t_interval():
    # The standard error is 1 / sqrt(3), and t is 4.303 with two degrees of freedom.
    assert estimate_mean([1, 2, 3]) == pytest.approx((2, 2 - 2.484, 2 + 2.484), abs=1e-3)
    assert estimate_mean([7]) == (7, None, None)
    # The residuals are 1 x (0 - 3) / 2 and 3 x (4 - 3) / 2, so the standard error is 1.5.
    assert estimate_mean([0, 4], [1, 3]) == pytest.approx((3, 3 - 19.059, 3 + 19.059), abs=1e-3)


def test_binomial_interval_matches_tabulated_values():
    assert compute_binomial_interval(0.5, 10) == pytest.approx((0.1871, 0.8129), abs=1e-4)
    assert compute_binomial_interval(0.0, 250) == pytest.approx((0, 1 - 0.025 ** (1 / 250)))
    assert compute_binomial_interval(1.0, 250) == pytest.approx((0.025 ** (1 / 250), 1))


def test_outcome_rates_are_unweighted_means_over_seeds():
    seeds = [make_block(1000, collision_count=100)] * 2 + [make_block(1200, timeout_count=12)] * 8
    rates = [
        estimate_over_seeds(f"{outcome}_rate", seeds).centre
        for outcome in ("success", "collision", "timeout")
    ]
    assert rates == pytest.approx([0.972, 0.02, 0.008])


def test_single_seed_interval_is_computed_over_episodes():
    success_counts = [39, 45, 50, 52, 57, 61, 64, 68, 74, 82]  # Their standard deviation is 13.3.
    episodes = [make_block(100, timeout_count=100 - count) for count in success_counts]
    seed = make_block(1000, timeout_count=408)
    estimate = estimate_over_seeds("success_rate", [seed], episodes)
    assert estimate == pytest.approx((0.592, 0.497, 0.687), abs=0.01)
    assert estimate_over_seeds("success_rate", [seed]) == pytest.approx((0.592, None, None))


def test_zero_collisions_give_intervals_of_nonzero_width():
    seeds = [make_block(250)] * 2
    assert estimate_over_seeds("collision_rate", seeds) == pytest.approx((0, 0, 0.01465), abs=1e-5)
    difference = estimate_difference("collision_rate", [(seed, seed) for seed in seeds])
    assert difference == pytest.approx((0, -0.01465, 0.01465), abs=1e-5)


def test_episodes_are_weighted_by_sample_count_of_measure():
    episodes = [make_block(10, collision_count=8, delay_s=9.0), make_block(30, delay_s=1.0)]
    assert estimate_over_episodes("collision_rate", episodes).centre == pytest.approx(8 / 40)
    assert estimate_over_episodes("mean_delay_s", episodes).centre == pytest.approx(48 / 32)
    assert merge_blocks("mean_delay_s", episodes) == pytest.approx(
        {"vehicles": 40, "collision_rate": 0.2, "mean_delay_s": 1.5}
    )


@pytest.mark.parametrize("seed_count", [2, 3, 5, 10, 20])
def test_coverage_of_mean_over_seeds(seed_count):
    def sample_estimate(rng):
        delays_s = rng.gamma(16, 0.5 / 16, seed_count)
        seeds = [make_block(100, delay_s=delay_s) for delay_s in delays_s]
        return estimate_over_seeds("mean_delay_s", seeds)

    assert MIN_COVERAGE <= measure_coverage(sample_estimate, 0.5) <= 0.97


def test_coverage_of_mean_when_delay_correlates_with_episode_size():
    def sample_estimate(rng):
        sizes = rng.choice([50, 150], 20)
        episodes = [make_block(size, delay_s=size / 100 + rng.normal(0, 0.3)) for size in sizes]
        return estimate_over_episodes("mean_delay_s", episodes)

    # Three quarters of the vehicles are in the episodes with a delay of 1.5 s.
    assert MIN_COVERAGE <= measure_coverage(sample_estimate, 1.25) <= 0.97


@pytest.mark.parametrize("rate", [0.0005, 0.004, 0.05, 0.3])
@pytest.mark.parametrize("episode_count", [1, 3, 40])
def test_coverage_of_collision_rate_with_pairwise_collisions(rate, episode_count):
    def sample_estimate(rng):
        episodes = [sample_collision_block(rng, 120, rate) for _ in range(episode_count)]
        return estimate_over_episodes("collision_rate", episodes)

    assert measure_coverage(sample_estimate, rate) >= MIN_COVERAGE


@pytest.mark.parametrize(
    ("timeout_rate", "episode_count", "min_coverage"),
    # In the last case, most timeouts occur in rare episodes, which a sample of ten often lacks.
    [(0.4, 10, MIN_COVERAGE), (0.4, 40, MIN_COVERAGE), (0.03, 40, MIN_COVERAGE), (0.03, 10, 0.91)],
)
def test_coverage_of_success_rate_with_clustered_timeouts(
    timeout_rate, episode_count, min_coverage
):
    def sample_estimate(rng):
        episode_rates = rng.beta(14 * timeout_rate, 14 * (1 - timeout_rate), episode_count)
        episodes = [
            make_block(120, timeout_count=rng.binomial(120, rate)) for rate in episode_rates
        ]
        return estimate_over_episodes("success_rate", episodes)

    assert min_coverage <= measure_coverage(sample_estimate, 1 - timeout_rate) < 0.995


@pytest.mark.parametrize("rate", [0.0002, 0.002, 0.02])
@pytest.mark.parametrize("seed_count", [3, 10])
def test_coverage_of_rate_that_varies_between_seeds(rate, seed_count):
    def sample_estimate(rng):
        seed_rates = rng.exponential(rate, seed_count)
        seeds = [sample_collision_block(rng, 5000, seed_rate) for seed_rate in seed_rates]
        return estimate_over_seeds("collision_rate", seeds)

    assert measure_coverage(sample_estimate, rate) >= MIN_COVERAGE


@pytest.mark.parametrize("capture_rate", [0.5, 0.99])
def test_coverage_of_capture_rate(capture_rate):
    def sample_estimate(rng):
        captures = (rng.random(50) < capture_rate).tolist()
        episodes = [{"capture_rate": float(captured), "episodes": 1} for captured in captures]
        return estimate_over_episodes("capture_rate", episodes)

    assert measure_coverage(sample_estimate, capture_rate) >= MIN_COVERAGE


@pytest.mark.parametrize("rates", [(0.0002, 0.0), (0.002, 0.0005), (0.1, 0.05)])
@pytest.mark.parametrize("seed_count", [3, 10])
def test_coverage_of_paired_rate_difference(rates, seed_count):
    def sample_estimate(rng):
        pairs = [
            [sample_collision_block(rng, 5000, rate) for rate in rates] for _ in range(seed_count)
        ]
        return estimate_difference("collision_rate", pairs)

    assert measure_coverage(sample_estimate, rates[0] - rates[1]) >= MIN_COVERAGE


@pytest.mark.parametrize("is_single_seed", [False, True])
def test_coverage_and_width_of_paired_delay_difference(is_single_seed):
    widths_s = []

    def sample_estimate(rng):
        traffic_delays_s = rng.gamma(2, 5, (8, 1))  # Common to both methods.
        delays_s = traffic_delays_s + rng.normal([1.3, 1.0], 0.2, (8, 2))
        pairs = [[make_block(100, delay_s=delay_s) for delay_s in pair] for pair in delays_s]
        seed = [make_block(800, delay_s=delay_s) for delay_s in delays_s.mean(axis=0)]
        samples = ([seed], pairs) if is_single_seed else (pairs,)
        estimate = estimate_difference("mean_delay_s", *samples)
        widths_s.append(estimate.high - estimate.low)
        return estimate

    assert MIN_COVERAGE <= measure_coverage(sample_estimate, 0.3) <= 0.97
    assert np.mean(widths_s) < 0.5
