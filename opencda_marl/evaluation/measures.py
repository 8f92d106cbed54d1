"""The measures that tables and charts report, and their estimates from summary blocks.

A block is a dict of measures in a summary: `overall`, or one entry of `groups` or `controllers`.
Several seeds are averaged with equal weights. A single seed gets its confidence interval from the
blocks of its episodes.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

from opencda_marl.evaluation.statistics import (
    Estimate,
    estimate_mean,
    estimate_rate,
    estimate_rate_difference,
)

SummaryBlock = dict[str, Any]
BlockPair = tuple[SummaryBlock, SummaryBlock]

# Collisions and near misses involve two vehicles, so two vehicles count as one trial.
_VEHICLES_PER_TRIAL = 2


class MeasureFormat(NamedTuple):
    heading: str
    scale: float = 1.0  # Converts the stored value to the unit in `heading`.
    decimals: int = 2


MEASURES = {
    "success_rate": MeasureFormat("Success, %", scale=100),
    "collision_rate": MeasureFormat("Collision, %", scale=100),
    "timeout_rate": MeasureFormat("Timeout, %", scale=100),
    "near_miss_rate": MeasureFormat("Near miss, %", scale=100, decimals=1),
    "mean_delay_s": MeasureFormat("Delay, s"),
    "throughput_vph": MeasureFormat("Throughput, veh/h", decimals=0),
    "intervention_rate": MeasureFormat("Intervention, %", scale=100, decimals=1),
    "capture_rate": MeasureFormat("Capture, %", scale=100, decimals=1),
    "mean_steps": MeasureFormat("Steps"),
}


def uses_action_filter(block: SummaryBlock) -> bool:
    return "commanded_decisions" in block


def select_measures(measures: Iterable[str], blocks: Iterable[SummaryBlock]) -> list[str]:
    """Return `measures`, without `intervention_rate` if none of `blocks` had an action filter."""
    has_filter = any(map(uses_action_filter, blocks))
    return [measure for measure in measures if has_filter or measure != "intervention_rate"]


def estimate_over_seeds(
    measure: str, seed_blocks: Sequence[SummaryBlock], episode_blocks: Sequence[SummaryBlock] = ()
) -> Estimate | None:
    """Return the mean of `measure` over seeds, or None if no block has a value for it.

    With a single seed, the interval is computed over that seed's `episode_blocks`.
    """
    seed_blocks = _select_blocks_with(measure, seed_blocks)
    if not seed_blocks:
        return None
    if len(seed_blocks) == 1 and (estimate := estimate_over_episodes(measure, episode_blocks)):
        return estimate.shift_to(seed_blocks[0][measure]).clip_interval(*_get_range(measure))
    return _estimate_measure(measure, seed_blocks, weights=None)


def estimate_over_episodes(measure: str, episode_blocks: Sequence[SummaryBlock]) -> Estimate | None:
    """Return the mean of `measure` over all vehicles, or None if no block has a value for it."""
    episode_blocks = _select_blocks_with(measure, episode_blocks)
    if not episode_blocks:
        return None
    weights = [_get_weight(measure, block) for block in episode_blocks]
    return _estimate_measure(measure, episode_blocks, weights)


def estimate_difference(
    measure: str, seed_pairs: Sequence[BlockPair], episode_pairs: Sequence[BlockPair] = ()
) -> Estimate | None:
    """Return the mean of first minus second, over pairs of blocks that had the same traffic.

    With a single seed, the interval is computed over `episode_pairs`. Return None if no pair of
    `seed_pairs` has a value for `measure` on both sides.
    """
    seed_pairs = _select_pairs_with(measure, seed_pairs)
    episode_pairs = _select_pairs_with(measure, episode_pairs)
    if not seed_pairs:
        return None
    if len(seed_pairs) > 1 or not episode_pairs:
        return _estimate_paired_difference(measure, seed_pairs, weights=None)
    weights = [sum(_get_weight(measure, block) for block in pair) for pair in episode_pairs]
    estimate = _estimate_paired_difference(measure, episode_pairs, weights)
    first, second = seed_pairs[0]
    return estimate.shift_to(first[measure] - second[measure])


def merge_blocks(measure: str, blocks: Sequence[SummaryBlock]) -> SummaryBlock:
    """Pool the vehicles of correlated `blocks` into one block, which counts as one sample.

    The result holds `measure` and the fields that weight it. It is empty if no block has a value.
    """
    blocks = _select_blocks_with(measure, blocks)
    if not blocks:
        return {}
    weights = [_get_weight(measure, block) for block in blocks]
    vehicle_count = sum(block["vehicles"] for block in blocks)
    collided_count = sum(block["vehicles"] * block["collision_rate"] for block in blocks)
    return {
        "vehicles": vehicle_count,
        "collision_rate": collided_count / vehicle_count,
        measure: estimate_mean([block[measure] for block in blocks], weights).centre,
    }


def is_lower_bound(measure: str, blocks: Iterable[SummaryBlock]) -> bool:
    """Return whether `measure` is a mean delay that includes delays truncated by a timeout."""
    return measure == "mean_delay_s" and any(block["timeout_rate"] for block in blocks)


def _estimate_measure(
    measure: str, blocks: Sequence[SummaryBlock], weights: Sequence[float] | None
) -> Estimate:
    if not select_measures([measure], blocks):
        return Estimate(0.0)  # Without an action filter the rate is exact, and has no interval.
    values = [block[measure] for block in blocks]
    # Collisions are nearly independent, so a single block supports a binomial interval. Timeouts
    # are clustered in traffic jams, whose frequency cannot be estimated from a single block.
    if _is_rate(measure) and (len(blocks) > 1 or measure == "collision_rate"):
        return estimate_rate(values, _count_trials(blocks), weights)
    return estimate_mean(values, weights).clip_interval(*_get_range(measure))


def _estimate_paired_difference(
    measure: str, pairs: Sequence[BlockPair], weights: Sequence[float] | None
) -> Estimate:
    if not select_measures([measure], chain.from_iterable(pairs)):
        return Estimate(0.0)
    differences = [first[measure] - second[measure] for first, second in pairs]
    if _is_rate(measure):
        trial_count = _count_trials([first for first, _ in pairs])
        return estimate_rate_difference(differences, trial_count, weights)
    return estimate_mean(differences, weights)


def _select_blocks_with(measure: str, blocks: Iterable[SummaryBlock]) -> list[SummaryBlock]:
    return [block for block in blocks if block.get(measure) is not None]


def _select_pairs_with(measure: str, pairs: Iterable[BlockPair]) -> list[BlockPair]:
    return [pair for pair in pairs if len(_select_blocks_with(measure, pair)) == 2]


def _is_rate(measure: str) -> bool:
    return measure.endswith("_rate")


def _get_range(measure: str) -> tuple[float, float]:
    return (0.0, 1.0) if _is_rate(measure) else (0.0, math.inf)


def _get_weight(measure: str, block: SummaryBlock) -> float:
    """Return the number of samples that `block[measure]` averages."""
    if "vehicles" not in block or measure == "throughput_vph":
        return 1.0
    if measure == "mean_delay_s":  # A vehicle that collides has no delay.
        return block["vehicles"] * (1 - block["collision_rate"])
    if measure == "intervention_rate" and uses_action_filter(block):
        return block["commanded_decisions"]
    return block["vehicles"]


def _count_trials(blocks: Sequence[SummaryBlock]) -> float:
    """Return the maximum number of independent trials in `blocks`, or infinity if unknown.

    A block of the pursuit task has no `vehicles`, and each of its episodes is one trial.
    """
    return sum(
        block["vehicles"] / _VEHICLES_PER_TRIAL
        if "vehicles" in block
        else block.get("episodes", math.inf)
        for block in blocks
    )
