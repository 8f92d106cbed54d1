"""Samples the rectangles that the vehicles of one size class occupy along each path.

A *rectangle table* is a (6, rectangles) array with the rows centre x, centre y, cos and sin of the
heading, half length and half width. Precomputing cos and sin lets the overlap test vectorise.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from sim_bridge.arrays import Bools, Floats, Ints
from sim_bridge.dynamics.geometry import compute_poses
from sim_bridge.roads.paths import LanePath
from sim_bridge.roads.size_classes import SizeClass
from sim_bridge.roads.tables import pack_centre_lines

SAMPLE_SPACING_M = 0.4
# The number of consecutive samples that share one bounding rectangle in the broad phase.
CHUNK_SIZE = 16
# Added to every side of a body, so that a brief contact between two samples is still found.
_PADDING_M = 0.15
# An arriving vehicle stays on the road until the end of its simulator step, beyond its path's end.
_MAX_STEP_S = 0.2
# Added to a bounding rectangle, so that rounding errors cannot make it smaller than a member.
_ROUNDING_MARGIN_M = 1e-9
# A steered vehicle leaves the centre of its lane only this near a bend. Widening the body on
# straight roads too would put adjacent lanes in conflict along their whole length.
_BEND_RANGE_M = 6.0
_MIN_BEND_RAD = 0.1

# One column of a rectangle table.
RectangleColumn = tuple[float, float, float, float, float, float]


class Footprints(NamedTuple):
    """The rectangle tables of one size class, for each path."""

    samples: Floats  # (paths, 6, samples), padded with each path's last sample.
    chunks: Floats  # (paths, 6, samples / CHUNK_SIZE): the bounding rectangle of each chunk.
    sample_counts: Ints  # (paths,), without the padding.


def sample_footprints(
    paths: list[LanePath], size_class: SizeClass, stride: int, path_error_m: float
) -> Footprints:
    """Return rectangles that each enclose all of `size_class` at `stride` consecutive positions.

    Positions are SAMPLE_SPACING_M apart. Using only the largest size would miss overlaps, because
    bodies of different lengths have different headings in a bend. A body is extended by
    `path_error_m` at its front and rear, and near a bend at its sides too.
    """
    ends_m = np.array(
        [path.length_m + path.lanes[-1].speed_limit_mps * _MAX_STEP_S for path in paths]
    )
    position_counts = np.ceil(ends_m / SAMPLE_SPACING_M).astype(np.int64) + 1
    chunk_count = math.ceil(position_counts.max() / (CHUNK_SIZE * stride))
    position_indices = np.arange(chunk_count * CHUNK_SIZE * stride)
    # The shortest body comes first, and sets the bounding rectangle's heading. With the longest
    # body's heading, a front corner would protrude into the next lane on the outside of a bend.
    sizes_m = np.array(sorted(size_class), dtype=float)
    lengths_m = sizes_m[:, 0].copy()
    member_count = len(sizes_m)
    group_size = member_count * stride
    path_indices = np.zeros(member_count, dtype=np.int64)
    samples, chunks = [], []
    for path, position_count in zip(paths, position_counts, strict=True):
        positions_m = np.minimum(position_indices, position_count - 1) * SAMPLE_SPACING_M
        fronts_m = np.repeat(positions_m[:, None], member_count, axis=1)
        poses = compute_poses(*pack_centre_lines([path]), path_indices, fronts_m, lengths_m)
        table = _build_rectangle_table(poses, sizes_m + 2 * _PADDING_M)
        if path_error_m:
            table[4] += path_error_m
            table[5] += path_error_m * np.repeat(_mark_bends(poses[:, 0, 2]), member_count)
        if group_size > 1:
            table = _compute_bounding_rectangles(table, group_size)
        samples.append(table)
        chunks.append(_compute_bounding_rectangles(table, CHUNK_SIZE))
    return Footprints(np.array(samples), np.array(chunks), (position_counts - 1) // stride + 1)


def _mark_bends(headings_rad: Floats) -> Bools:
    """Return a mask of the samples within _BEND_RANGE_M of a change of heading."""
    sample_range = round(_BEND_RANGE_M / SAMPLE_SPACING_M)
    padded_rad = np.pad(np.unwrap(headings_rad), sample_range, mode="edge")
    windows_rad = np.lib.stride_tricks.sliding_window_view(padded_rad, 2 * sample_range + 1)
    return np.asarray(np.ptp(windows_rad, axis=1) > _MIN_BEND_RAD)


@njit(cache=True, inline="always")
def get_rectangle(table: Floats, i: int) -> RectangleColumn:
    return table[0, i], table[1, i], table[2, i], table[3, i], table[4, i], table[5, i]


@njit(cache=True)
def _build_rectangle_table(poses: Floats, sizes_m: Floats) -> Floats:
    """Convert (positions, members, 3) poses to a rectangle table, ordered by position."""
    position_count, member_count, _ = poses.shape
    table = np.empty((6, position_count * member_count))
    for position in range(position_count):
        for member in range(member_count):
            column = position * member_count + member
            heading_rad = poses[position, member, 2]
            table[0, column] = poses[position, member, 0]
            table[1, column] = poses[position, member, 1]
            table[2, column] = math.cos(heading_rad)
            table[3, column] = math.sin(heading_rad)
            table[4, column] = sizes_m[member, 0] / 2
            table[5, column] = sizes_m[member, 1] / 2
    return table


@njit(cache=True)
def _compute_bounding_rectangles(table: Floats, group_size: int) -> Floats:
    """Enclose each `group_size` consecutive rectangles in one with the heading of their first."""
    bounds = np.empty((6, table.shape[1] // group_size))
    for group in range(bounds.shape[1]):
        origin_x, origin_y, cos, sin, _, _ = get_rectangle(table, group * group_size)
        # The group's extent, in the frame of its first rectangle.
        back_m = front_m = right_m = left_m = 0.0
        for member in range(group * group_size, (group + 1) * group_size):
            x, y, member_cos, member_sin, half_length, half_width = get_rectangle(table, member)
            abs_cos = abs(cos * member_cos + sin * member_sin)  # Of the relative heading.
            abs_sin = abs(cos * member_sin - sin * member_cos)
            longitudinal_m = (x - origin_x) * cos + (y - origin_y) * sin
            half_extent_m = half_length * abs_cos + half_width * abs_sin
            back_m = min(back_m, longitudinal_m - half_extent_m)
            front_m = max(front_m, longitudinal_m + half_extent_m)
            lateral_m = (y - origin_y) * cos - (x - origin_x) * sin
            half_extent_m = half_length * abs_sin + half_width * abs_cos
            right_m = min(right_m, lateral_m - half_extent_m)
            left_m = max(left_m, lateral_m + half_extent_m)
        longitudinal_m = (back_m + front_m) / 2
        lateral_m = (right_m + left_m) / 2
        bounds[0, group] = origin_x + longitudinal_m * cos - lateral_m * sin
        bounds[1, group] = origin_y + longitudinal_m * sin + lateral_m * cos
        bounds[2, group] = cos
        bounds[3, group] = sin
        bounds[4, group] = (front_m - back_m) / 2 + _ROUNDING_MARGIN_M
        bounds[5, group] = (left_m - right_m) / 2 + _ROUNDING_MARGIN_M
    return bounds
