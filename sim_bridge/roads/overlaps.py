"""Finds the pairs of samples (i, j) at which the footprints along two paths overlap.

i indexes the samples of the ego path, and j those of the other path. The overlapping pairs are a
set of cells in the (i, j) grid, which is summarised by bounding boxes.
"""

import numpy as np
from numba import njit

from sim_bridge.arrays import Floats, Ints
from sim_bridge.roads.footprints import CHUNK_SIZE, Footprints, RectangleColumn, get_rectangle

# Run-length encoded cells. Each run is (i, i, first j, last j): repeating i gives both axes the
# form (first, last), at the tuple indices below.
_Runs = list[tuple[int, int, int, int]]
_I_AXIS = 0
_J_AXIS = 2


@njit(cache=True)
def find_overlap_boxes(ego: Footprints, other: Footprints, queries: Ints) -> Ints:
    """Return the bounding boxes of the overlapping pairs, in the order of `queries`.

    A query is (ego path, other path, min i - j, max i - j). Its pairs are split recursively at
    every empty row or column of the grid. A box is (query index, min i, max i, min j, max j,
    min i - j, max i - j).
    """
    boxes = [0][:0]  # An empty list whose element type numba can infer.
    for query_index in range(len(queries)):
        pending = [_find_overlap_runs(ego, other, queries[query_index])]
        while len(pending) > 0:
            runs = pending.pop()
            if len(runs) == 0:
                continue
            box = _compute_box(query_index, runs)
            _, min_i, max_i, min_j, max_j, _, _ = box
            axis = _I_AXIS
            gap = _find_gap(runs, axis, min_i, max_i)
            if gap < 0:
                axis = _J_AXIS
                gap = _find_gap(runs, axis, min_j, max_j)
            if gap < 0:
                for value in box:
                    boxes.append(value)
            else:
                runs_before, runs_after = runs[:0], runs[:0]
                for run in runs:
                    (runs_before if run[axis] < gap else runs_after).append(run)
                pending.extend([runs_after, runs_before])
    return np.array(boxes, dtype=np.int64).reshape(-1, 7)


@njit(cache=True)
def _find_overlap_runs(ego: Footprints, other: Footprints, query: Ints) -> _Runs:
    """Return the overlapping pairs of one query, sorted by i and then by j."""
    ego_path, other_path, min_offset, max_offset = query[0], query[1], query[2], query[3]
    ego_samples, ego_chunks = ego.samples[ego_path], ego.chunks[ego_path]
    other_samples, other_chunks = other.samples[other_path], other.chunks[other_path]
    ego_count, other_count = ego.sample_counts[ego_path], other.sample_counts[other_path]
    runs = [(0, 0, 0, 0)][:0]
    for chunk in range(ego_chunks.shape[1]):
        bounds = get_rectangle(ego_chunks, chunk)
        first_chunk, last_chunk, _ = find_overlaps(bounds, other_chunks, 0, other_chunks.shape[1])
        if last_chunk < 0:
            continue
        for i in range(chunk * CHUNK_SIZE, min((chunk + 1) * CHUNK_SIZE, ego_count)):
            start = max(first_chunk * CHUNK_SIZE, i - max_offset)
            end = min((last_chunk + 1) * CHUNK_SIZE, other_count, i - min_offset + 1)
            while start < end:
                rectangle = get_rectangle(ego_samples, i)
                first, last, count = find_overlaps(rectangle, other_samples, start, end)
                if count == 0:
                    break
                # If the overlaps have a gap, record only the first, and search again after it.
                is_contiguous = count == last - first + 1
                runs.append((i, i, first, last if is_contiguous else first))
                start = end if is_contiguous else first + 1
    return runs


@njit(cache=True, inline="always")
def find_overlaps(
    rectangle: RectangleColumn, table: Floats, start: int, end: int
) -> tuple[int, int, int]:
    """Return the first, the last and the count of columns in [start, end) that overlap `rectangle`.

    This is the separating-axis test of `geometry.detect_overlap`, without branches so that it
    vectorises. With no overlap, the result is (end, -1, 0).
    """
    x_a, y_a, cos_a, sin_a, half_length_a, half_width_a = rectangle
    first, last, count = end, -1, 0
    for j in range(start, end):
        # An unsigned index needs no check for wraparound, which would prevent vectorisation.
        x_b, y_b, cos_b, sin_b, half_length_b, half_width_b = get_rectangle(table, np.uint64(j))
        dx, dy = x_b - x_a, y_b - y_a
        abs_cos = abs(cos_a * cos_b + sin_a * sin_b)  # Of the relative heading.
        abs_sin = abs(cos_a * sin_b - sin_a * cos_b)
        # On each axis, the distance between the centres below which the projections overlap.
        longitudinal_limit_a = half_length_a + half_length_b * abs_cos + half_width_b * abs_sin
        lateral_limit_a = half_width_a + half_length_b * abs_sin + half_width_b * abs_cos
        longitudinal_limit_b = half_length_b + half_length_a * abs_cos + half_width_a * abs_sin
        lateral_limit_b = half_width_b + half_length_a * abs_sin + half_width_a * abs_cos
        is_overlap = (
            (abs(dx * cos_a + dy * sin_a) < longitudinal_limit_a)
            & (abs(dy * cos_a - dx * sin_a) < lateral_limit_a)
            & (abs(dx * cos_b + dy * sin_b) < longitudinal_limit_b)
            & (abs(dy * cos_b - dx * sin_b) < lateral_limit_b)
        )
        first = min(first, j if is_overlap else end)
        last = max(last, j if is_overlap else -1)
        count += is_overlap
    return first, last, count


@njit(cache=True)
def _compute_box(query_index: int, runs: _Runs) -> tuple[int, int, int, int, int, int, int]:
    """Return the box of `find_overlap_boxes` that encloses `runs`, which are sorted by i."""
    min_i, _, min_j, max_j = runs[0]
    max_i = runs[-1][0]
    min_offset = max_offset = min_i - min_j
    for i, _, first_j, last_j in runs:
        min_j, max_j = min(min_j, first_j), max(max_j, last_j)
        min_offset, max_offset = min(min_offset, i - last_j), max(max_offset, i - first_j)
    return query_index, min_i, max_i, min_j, max_j, min_offset, max_offset


@njit(cache=True)
def _find_gap(runs: _Runs, axis: int, low: int, high: int) -> int:
    """Return the first index in [low, high] on `axis` that no run covers, or -1."""
    coverage_changes = np.zeros(high - low + 2, dtype=np.int64)
    for run in runs:
        coverage_changes[run[axis] - low] += 1
        coverage_changes[run[axis + 1] - low + 1] -= 1
    coverage = 0
    for index in range(low, high + 1):
        coverage += coverage_changes[index - low]
        if coverage == 0:
            return index
    return -1
