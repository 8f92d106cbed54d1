"""Separates the effect of a preference from the effect of the arm to which it is assigned.

The evaluation episodes are repeated with the preferences permuted among the arms, until each
vehicle has driven with each group's preference.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from opencda_marl.config.schema import Profile
from opencda_marl.evaluation.files import build_evaluation_summary, write_episodes
from opencda_marl.evaluation.statistics import estimate_mean
from opencda_marl.rollout.assembly import build_preference_rule
from opencda_marl.rollout.episode_summary import EpisodeSummariser
from sim_bridge.arrays import Floats
from sim_bridge.simulation.records import EpisodeRecord
from sim_bridge.traffic.preferences import DirectionPreferences


def list_swapped_rules(profile: Profile) -> list[DirectionPreferences]:
    """Return one preference rule per swap. The list is empty if swapping does not apply."""
    rule = build_preference_rule(profile)
    is_enabled = profile.evaluation.swap_preferences and profile.has_learning_agents
    if is_enabled and isinstance(rule, DirectionPreferences):
        return rule.build_swapped_rules()
    return []


def write_swapped_episodes(
    directory: Path,
    original_records: list[EpisodeRecord],
    swapped_records: Iterable[EpisodeRecord],
    profile: Profile,
) -> dict[str, Any]:
    """Write `swapped_records` to `directory/swapped`, and return the fields for the summary.

    `swapped_records` repeats the episodes of `original_records`, in order, once for each swap.
    """
    summariser = EpisodeSummariser(profile)
    written_records = write_episodes(
        directory / "swapped", swapped_records, profile, save_trajectories=False
    )
    group_blocks = summariser([*original_records, *written_records])["groups"]
    episode_count = len(original_records)
    delays_by_episode_s = [
        _collect_delays_by_group([record, *written_records[index::episode_count]])
        for index, record in enumerate(original_records)
    ]
    for group_index, block in enumerate(group_blocks.values()):
        extra_delays_s = [delays_s[group_index] - delays_s[0] for delays_s in delays_by_episode_s]
        block["extra_delay_s"] = _estimate_extra_delay(extra_delays_s) if group_index else None
    return {
        "swapped": build_evaluation_summary(written_records, summariser),
        "on_every_arm": group_blocks,
    }


def _collect_delays_by_group(records: list[EpisodeRecord]) -> Floats:
    """Return (groups, vehicles) delays in seconds, from one episode's record under each swap."""
    vehicle_count = len(records[0].outcome)
    delays_s = np.empty((len(records), vehicle_count))
    for record in records:
        delays_s[record.group, np.arange(vehicle_count)] = record.delay_s
    return delays_s


def _estimate_extra_delay(extra_delays_s: list[Floats]) -> dict[str, Any] | None:
    """Return the fields of the mean's `Estimate`, from one (vehicles,) array per episode.

    Episodes are the sampling unit. A NaN marks a vehicle that collided, and is ignored.
    """
    samples = [values[~np.isnan(values)] for values in extra_delays_s]
    samples = [values for values in samples if len(values)]
    if not samples:
        return None
    means_s = [float(values.mean()) for values in samples]
    return estimate_mean(means_s, weights=[len(values) for values in samples])._asdict()
