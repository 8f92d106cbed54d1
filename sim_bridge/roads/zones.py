"""Computes where vehicles on two paths can overlap.

- A *shared segment* is a sequence of lanes that both paths use, so one vehicle follows the other.
- A *conflict zone* is a crossing of the two paths, or the merge that leads into a shared segment.

The two paths are called ego and other. Every position is a front-bumper distance in metres along
the path of the vehicle that it refers to.
"""

from collections.abc import Iterator
from itertools import combinations_with_replacement, groupby, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from sim_bridge.arrays import Floats, Ints
from sim_bridge.io.files import compute_sha256, get_cached_file
from sim_bridge.roads.footprints import SAMPLE_SPACING_M, sample_footprints
from sim_bridge.roads.overlaps import find_overlap_boxes
from sim_bridge.roads.paths import LanePath
from sim_bridge.roads.size_classes import Size, SizeClass, group_sizes
from sim_bridge.roads.tables import pack_centre_lines

# Shared segments of one pair of paths are searched separately if their offsets differ by this much.
_MIN_OFFSET_SPREAD_M = 30.0
# If a size class has several members, this many samples are merged, which makes the search three
# times faster.
_MULTI_SIZE_STRIDE = 2
# Added to (min i, max i, min j, max j), since an overlap may begin or end between two samples.
_BOX_PADDING = np.array([-1, 1, -1, 1])

# Columns of `Conflicts.zones`: the zone's interval on each path, then the end of the shared segment
# that a merge leads into, on each path. The last two are -1 for a crossing.
START, END, OTHER_START, OTHER_END, MERGE_END, OTHER_MERGE_END = range(6)
# Columns of `Conflicts.shared_segments`:
# - LEADER_START, LEADER_END: the interval of the other path on which its vehicle is in ego's lane.
# - EGO_OFFSET: converts a distance on the other path to one on the ego path, by addition.
# - OVERLAP_RANGE: the maximum distance between the front bumpers at which the bodies can overlap.
#   In a hairpin bend it is much more than a vehicle's length.
# - BOX_START, BOX_END, OTHER_BOX_START: with LEADER_END, the intervals on which the bodies can
#   overlap. They include the merge into the segment, and the divergence after it.
LEADER_START, LEADER_END, EGO_OFFSET, OVERLAP_RANGE, BOX_START, BOX_END, OTHER_BOX_START = range(7)

# Span tables grow with the square of the number of paths, so they have 32-bit elements.
Spans = NDArray[np.int32]


class Conflicts(NamedTuple):
    """The conflict zones and shared segments of every ordered pair of paths.

    With `start, end = zone_span[ego_path, other_path]`, a pair's zones are `zones[start:end]`, and
    likewise for its segments. Pairs that differ only in vehicle type, but not in size class, refer
    to the same rows.
    """

    zones: Floats  # (zones, 6)
    zone_span: Spans  # (paths, paths, 2)
    shared_segments: Floats  # (segments, 7)
    segment_span: Spans  # (paths, paths, 2)


def find_conflicts(
    paths: list[LanePath], sizes: list[Size], path_error_m: float
) -> tuple[Conflicts, Ints]:
    """Return the cached conflicts of the size classes of `sizes`, and indices into their spans.

    Element `i * len(paths) + p` of the indices is the span row of size `sizes[i]` on path p.
    """
    classes = group_sizes(sizes)

    def write_conflicts(target: Path) -> None:
        save_file(compute_conflicts(paths, classes, path_error_m)._asdict(), target)

    knots, _ = pack_centre_lines(paths)
    paths_hash = compute_sha256(repr([path.lanes for path in paths]).encode() + knots.tobytes())
    file = get_cached_file(f"{paths_hash} {classes} {path_error_m}", ".zones", write_conflicts)
    class_indices = {size: index for index, members in enumerate(classes) for size in members}
    first_rows = [class_indices[size] * len(paths) for size in sizes]
    return Conflicts(**load_file(file)), np.add.outer(first_rows, range(len(paths))).ravel()


def join_conflicts(layout_conflicts: list[tuple[Conflicts, Ints]]) -> Conflicts:
    """Combine each layout's result of `find_conflicts` into one table over all path indices."""
    path_count = sum(len(rows) for _, rows in layout_conflicts)
    zone_span = np.zeros((path_count, path_count, 2), dtype=np.int32)
    segment_span = np.zeros((path_count, path_count, 2), dtype=np.int32)
    first_path = zone_count = segment_count = 0
    for conflicts, rows in layout_conflicts:
        block = slice(first_path, first_path + len(rows))
        _copy_spans(conflicts.zone_span + zone_count, rows, zone_span[block, block])
        _copy_spans(conflicts.segment_span + segment_count, rows, segment_span[block, block])
        first_path += len(rows)
        zone_count += len(conflicts.zones)
        segment_count += len(conflicts.shared_segments)
    zones = np.concatenate([conflicts.zones for conflicts, _ in layout_conflicts])
    segments = np.concatenate([conflicts.shared_segments for conflicts, _ in layout_conflicts])
    return Conflicts(zones, zone_span, segments, segment_span)


def _copy_spans(source: Spans, rows: Ints, target: Spans) -> None:
    """Set `target[i, j] = source[rows[i], rows[j]]`, with no temporary array of `target`'s size."""
    selected_columns = source.take(rows, axis=1)
    for index, row in enumerate(rows):
        target[index] = selected_columns[row]


def compute_zone_extent(conflicts: Conflicts) -> Floats:
    """Return (span rows, 2): the start of each ego path's first zone, and the end of its last.

    A path without zones gets (inf, -inf). `conflicts` must come from `compute_conflicts`, in whose
    result the zones of one ego path are contiguous.
    """
    extents_m = []
    for spans in conflicts.zone_span:
        zones = conflicts.zones[spans[0, 0] : spans[-1, 1]]
        extents_m.append((zones[:, START].min(initial=np.inf), zones[:, END].max(initial=-np.inf)))
    return np.array(extents_m)


def compute_conflicts(
    paths: list[LanePath], classes: list[SizeClass], path_error_m: float = 0.0
) -> Conflicts:
    """Return the conflicts in which span row `k * len(paths) + p` is `classes[k]` on path p.

    An overlap box that contains the middle of a shared segment yields that segment, and a merge
    zone unless the segment is the start of the ego path. Any other box is a crossing zone.
    `path_error_m` is the distance by which a body may deviate from its pose on the path.
    """
    path_count = len(paths)
    segment_table = _build_segment_table(paths)
    ego_rows, other_rows, boxes = _find_class_boxes(paths, classes, segment_table, path_error_m)
    lengths_m = np.repeat([max(members)[0] for members in classes], path_count)[:, None]

    # From here on, arrays broadcast to (boxes, shared segments of the box's pair of paths).
    bounds_m = (boxes[:, :4] + _BOX_PADDING) * SAMPLE_SPACING_M
    start_m, end_m, other_start_m, other_end_m = bounds_m.T[:, :, None]
    pair_segments = segment_table[ego_rows % path_count, other_rows % path_count]
    shared_start_m, shared_end_m, offset_m = np.moveaxis(pair_segments, 2, 0)
    middle_m = (shared_start_m + shared_end_m) / 2
    is_segment = (start_m < middle_m) & (middle_m < end_m)
    is_segment &= (other_start_m < middle_m - offset_m) & (middle_m - offset_m < other_end_m)

    box_offsets_m = boxes[:, 4:].T[:, :, None] * SAMPLE_SPACING_M
    overlap_range_m = np.abs(box_offsets_m - offset_m).max(axis=0) + SAMPLE_SPACING_M
    # After the paths diverge, the other vehicle's rear still blocks the lane until the box ends.
    segments = _stack_columns(
        shared_start_m - offset_m,
        other_end_m,
        offset_m,
        overlap_range_m,
        start_m,
        end_m,
        other_start_m,
    )

    # A merge zone ends where the whole vehicle is on the shared segment.
    merges = _stack_columns(
        start_m,
        shared_start_m + lengths_m[ego_rows],
        other_start_m,
        shared_start_m - offset_m + lengths_m[other_rows],
        shared_end_m,
        shared_end_m - offset_m,
    )
    crossings = _stack_columns(start_m, end_m, other_start_m, other_end_m, -1.0, -1.0)
    zones = np.concatenate([crossings, merges], axis=1)
    is_zone = np.column_stack([~is_segment.any(axis=1), is_segment & (shared_start_m > 0)])

    def compute_spans(is_selected: NDArray[np.bool_]) -> Spans:
        counts = np.zeros((len(lengths_m), len(lengths_m)), dtype=np.int32)
        np.add.at(counts, (ego_rows, other_rows), is_selected.sum(axis=1, dtype=np.int32))
        ends = counts.cumsum(dtype=np.int32).reshape(counts.shape)
        return np.stack([ends - counts, ends], axis=2)

    return Conflicts(
        zones[is_zone], compute_spans(is_zone), segments[is_segment], compute_spans(is_segment)
    )


def _stack_columns(*columns: Floats | float) -> Floats:
    return np.stack(np.broadcast_arrays(*columns), axis=-1)


def _find_class_boxes(
    paths: list[LanePath], classes: list[SizeClass], segment_table: Floats, path_error_m: float
) -> tuple[Ints, Ints, Ints]:
    """Return the ego span row, other span row and bounds of each overlap box, sorted by the rows.

    The bounds are (boxes, 6): the minimum and maximum of i, of j and of i - j, where i and j are
    the ego and other positions in units of SAMPLE_SPACING_M.
    """
    stride = _MULTI_SIZE_STRIDE if max(map(len, classes)) > 1 else 1
    footprints = [sample_footprints(paths, members, stride, path_error_m) for members in classes]
    sample_count = int(footprints[0].sample_counts.max())
    queries = np.array(list(_iter_queries(segment_table, sample_count, stride * SAMPLE_SPACING_M)))
    tables = []
    for ego_class, other_class in combinations_with_replacement(range(len(classes)), 2):
        boxes = find_overlap_boxes(footprints[ego_class], footprints[other_class], queries)
        rows = queries[boxes[:, 0], :2] + np.array([ego_class, other_class]) * len(paths)
        # Merged sample k covers the samples from k * stride to k * stride + stride - 1.
        bounds = boxes[:, 1:] * stride + np.array([0, 1, 0, 1, -1, 1]) * (stride - 1)
        tables.append(np.column_stack([rows, bounds]))
        if ego_class != other_class:  # Swap ego and other: i and j swap, and i - j changes sign.
            tables.append(tables[-1][:, [1, 0, 4, 5, 2, 3, 7, 6]] * [1, 1, 1, 1, 1, 1, -1, -1])
    table = np.concatenate(tables)
    table = table[np.lexsort((table[:, 1], table[:, 0]))]
    return table[:, 0], table[:, 1], table[:, 2:]


def _iter_queries(
    segment_table: Floats, sample_count: int, spacing_m: float
) -> Iterator[tuple[int, int, int, int]]:
    """Yield the queries for `find_overlap_boxes`. Most pairs of paths need only one.

    On a roundabout, two shared segments can be adjacent, and would then form a single box. Each
    gets a separate query, for the values of i - j that are nearest to its offset.
    """
    differences = np.arange(-sample_count, sample_count + 1)
    offsets_m = segment_table[..., 2]
    spread_m = np.fmax.reduce(offsets_m, axis=2) - np.fmin.reduce(offsets_m, axis=2)
    for ego, other in product(range(len(segment_table)), repeat=2):
        if np.isnan(spread_m[ego, other]) or spread_m[ego, other] < _MIN_OFFSET_SPREAD_M:
            yield ego, other, -sample_count, sample_count
            continue
        errors_m = np.abs(differences[:, None] * spacing_m - offsets_m[ego, other])
        nearest_segments = np.nanargmin(errors_m, axis=1)
        for segment in np.unique(nearest_segments):
            segment_differences = differences[nearest_segments == segment]
            yield ego, other, segment_differences[0], segment_differences[-1]


def _build_segment_table(paths: list[LanePath]) -> Floats:
    """Return (paths, paths, segments, 3): each pair's `_iter_shared_segments`, padded with NaN."""
    segments_by_pair = {
        (ego, other): list(_iter_shared_segments(paths[ego], paths[other]))
        for ego, other in product(range(len(paths)), repeat=2)
    }
    max_segment_count = max(map(len, segments_by_pair.values()))
    table = np.full((len(paths), len(paths), max_segment_count, 3), np.nan)
    for pair, segments in segments_by_pair.items():
        if segments:
            table[pair][: len(segments)] = segments
    return table


def _iter_shared_segments(ego: LanePath, other: LanePath) -> Iterator[tuple[float, float, float]]:
    """Yield the start and end on `ego` of each shared segment, and its EGO_OFFSET."""
    other_starts_m = {lane.id: lane.start_m for lane in other.lanes}
    for is_shared, group in groupby(ego.lanes, key=lambda lane: lane.id in other_starts_m):
        if is_shared:
            lanes = list(group)
            start_m = lanes[0].start_m
            end_m = lanes[-1].start_m + lanes[-1].length_m
            yield start_m, end_m, start_m - other_starts_m[lanes[0].id]
