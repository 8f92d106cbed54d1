"""Computes how far a follower may advance in a shared segment, for each position of its leader.

A fixed spacing cannot express this: in a merge or a bend, bodies touch at a larger distance between
their front bumpers than on a straight lane. A limit never decreases along the leader's path, so a
follower that has stopped behind it does not block the leader's later motion.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from sim_bridge.arrays import Floats, Ints
from sim_bridge.roads import zones as z
from sim_bridge.roads.footprints import (
    SAMPLE_SPACING_M,
    Footprints,
    get_rectangle,
    sample_footprints,
)
from sim_bridge.roads.overlaps import find_overlaps
from sim_bridge.roads.paths import LanePath
from sim_bridge.roads.size_classes import SizeClass

# The second index of `FollowingLimits.spans`.
EGO_FOLLOWS, OTHER_FOLLOWS = range(2)
# The last index of `FollowingLimits.spans`.
FIRST_SAMPLE, FIRST_LIMIT, LIMIT_COUNT = range(3)


class FollowingLimits(NamedTuple):
    """The limits of each shared segment, for both orders of the two vehicles.

    With `spans[segment, order]`, the follower's front bumper must not pass
    `limits_m[FIRST_LIMIT + k]` until the leader's reaches sample `FIRST_SAMPLE + k + 1`, for each k
    below `LIMIT_COUNT`. Samples are SAMPLE_SPACING_M apart.
    """

    spans: Ints  # (segments, 2, 3)
    limits_m: NDArray[np.float32]


def compute_following_limits(
    paths: list[LanePath],
    classes: list[SizeClass],
    conflicts: z.Conflicts,
    path_error_m: float,
    min_gap_m: float,
) -> FollowingLimits:
    """Return the limits of `conflicts`, a result of `compute_conflicts` for the same arguments.

    They separate the padded footprints, and keep a bumper-to-bumper gap of `min_gap_m` in a lane.
    """
    footprints = [sample_footprints(paths, members, 1, path_error_m) for members in classes]
    lengths_m = [max(members)[0] for members in classes]
    spans = np.zeros((len(conflicts.shared_segments), 2, 3), dtype=np.int64)
    limits_m = []
    limit_count = 0
    segment_span = conflicts.segment_span
    for ego_row, other_row in np.argwhere(segment_span[..., 1] > segment_span[..., 0]).tolist():
        rows = divmod(ego_row, len(paths)), divmod(other_row, len(paths))
        for segment, order in product(range(*segment_span[ego_row, other_row]), range(2)):
            follower_class, follower_path = rows[order]
            leader_class, leader_path = rows[1 - order]
            first_sample, segment_limits_m = _compute_segment_limits(
                footprints[follower_class].samples[follower_path],
                footprints[leader_class],
                leader_path,
                conflicts.shared_segments[segment],
                order,
                lengths_m[leader_class] + min_gap_m,
            )
            spans[segment, order] = first_sample, limit_count, len(segment_limits_m)
            limits_m.append(segment_limits_m)
            limit_count += len(segment_limits_m)
    return FollowingLimits(spans, np.concatenate(limits_m))


def join_following_limits(layout_limits: list[FollowingLimits]) -> FollowingLimits:
    """Combine the limits of several layouts, in the segment order of `join_conflicts`."""
    spans = []
    limit_count = 0
    for limits in layout_limits:
        spans.append(limits.spans.copy())
        spans[-1][..., FIRST_LIMIT] += limit_count
        limit_count += len(limits.limits_m)
    limits_m = np.concatenate([limits.limits_m for limits in layout_limits])
    return FollowingLimits(np.concatenate(spans), limits_m)


@njit(cache=True)
def _compute_segment_limits(
    follower_samples: Floats,
    leader: Footprints,
    leader_path: int,
    segment: Floats,
    order: int,
    min_spacing_m: float,
) -> tuple[int, NDArray[np.float32]]:
    """Return the leader's first sample, and the follower's limit for each sample from it on."""
    ego_box = segment[z.BOX_START], segment[z.BOX_END]
    other_box = segment[z.OTHER_BOX_START], segment[z.LEADER_END]
    follower_box, leader_box = ego_box, other_box
    # `offset_m` converts the leader's distances to the follower's path.
    offset_m = segment[z.EGO_OFFSET]
    lane_start_m = segment[z.LEADER_START] + offset_m
    if order == OTHER_FOLLOWS:
        follower_box, leader_box = other_box, ego_box
        offset_m, lane_start_m = -offset_m, segment[z.LEADER_START]

    first_sample = max(round(leader_box[0] / SAMPLE_SPACING_M), 0)
    end_sample = min(round(leader_box[1] / SAMPLE_SPACING_M), leader.sample_counts[leader_path])
    limits_m = np.empty(end_sample - first_sample, dtype=np.float32)
    follower_end = min(round(follower_box[1] / SAMPLE_SPACING_M), follower_samples.shape[1])
    limit_m = follower_box[1]
    leader_samples = leader.samples[leader_path]
    for sample in range(end_sample - 1, first_sample - 1, -1):
        leader_m = sample * SAMPLE_SPACING_M + offset_m
        start_m = max(leader_m - segment[z.OVERLAP_RANGE], follower_box[0], 0.0)
        # Only an overlap that lowers the limit matters.
        end = min(int(limit_m / SAMPLE_SPACING_M) + 2, follower_end)
        first, _, overlap_count = find_overlaps(
            get_rectangle(leader_samples, sample),
            follower_samples,
            int(start_m / SAMPLE_SPACING_M),
            end,
        )
        if overlap_count > 0:
            limit_m = min(limit_m, (first - 1) * SAMPLE_SPACING_M)
        limit_m = min(limit_m, max(leader_m - min_spacing_m, lane_start_m))
        limits_m[sample - first_sample] = limit_m
    return first_sample, limits_m
