"""Loads a count sheet as a `RandomDemand`, with one rate per movement and period.

A movement is a pair of an entry arm and an exit arm.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sim_bridge.dynamics.vehicle_types import VehicleType
from sim_bridge.errors import InputError
from sim_bridge.io.csv_reader import Row, Table, locate_errors, parse_number, read_table
from sim_bridge.roads.layout import Layout
from sim_bridge.settings import MAX_DEMAND_VPH, JunctionSettings, ScenarioSettings
from sim_bridge.traffic.counts import labels
from sim_bridge.traffic.counts.header import CountColumn, Header, is_header, parse_header
from sim_bridge.traffic.counts.periods import (
    compute_covered_duration,
    compute_spans,
    has_two_consecutive_days,
    is_overnight,
    parse_row_times,
)
from sim_bridge.traffic.counts.rows import BLANK_COUNTS, read_count_rows
from sim_bridge.traffic.counts.selection import select_rows
from sim_bridge.traffic.counts.times import HOUR_S, Span, parse_title_interval
from sim_bridge.traffic.demand import Period, RandomDemand

MAX_PERIODS = 5000

_EXPECTED_FORMAT = (
    "a table of turning counts: expected the columns from, to and count; or approach, left, "
    "through and right; or one column per movement, such as NBL, NBT and NBR"
)
_MAX_LISTED_LINES = 10


class _MovementCount(NamedTuple):
    """One non-zero count, converted to a rate."""

    line: int
    span: Span
    movement: tuple[int, int]  # Indices of the entry arm and the exit arm.
    vehicle_class: str
    rate_vph: float


def load_count_demand(file: Path, layout: Layout, scenario: ScenarioSettings) -> RandomDemand:
    """Return the demand in the count sheet `file`. Raise `InputError` if it is ambiguous."""
    table = read_table(file, is_header, _EXPECTED_FORMAT)
    with locate_errors(file, table.header.line):
        header = parse_header(table)
    rows, skipped_lines = read_count_rows(file, table, header)
    selected_rows = _select_site_and_date(file, table, header, rows, layout.settings)
    counts = list(_iter_counts(file, header, selected_rows, layout))
    if not counts:
        raise InputError(f"{file} contains no count above 0")
    _check_overlaps(file, counts, layout)

    vehicle_types = list(
        dict.fromkeys(labels.get_vehicle_type(count.vehicle_class) for count in counts)
    )
    periods = list(_iter_periods(file, counts, vehicle_types, layout))
    spans = {span for _, span in selected_rows}
    demand = RandomDemand(layout, scenario, periods, vehicle_types, compute_covered_duration(spans))

    unselected_count = len(rows) - len(selected_rows)
    demand.ignored += _iter_ignored_messages(file, header, skipped_lines, unselected_count)
    if empty_spans := spans - {count.span for count in counts}:
        demand.ignored.append(f"{len(empty_spans):,} period(s) whose rows count no vehicles")
    return demand


def _select_site_and_date(
    file: Path, table: Table, header: Header, rows: list[Row], settings: JunctionSettings
) -> list[tuple[Row, Span]]:
    """Return the rows that match `count_site` and `count_date`, each with its time span."""
    if not rows:
        return []
    sites = _get_most_specific_column(header, rows, "site")
    rows = [rows[index] for index in select_rows(file, "site", sites, settings.count_site)]
    row_times = parse_row_times(file, header, rows, _get_most_specific_column(header, rows, "date"))
    interval_s = parse_title_interval(" ".join(row.cells) for row in table.title_rows)
    dates = [times.date for times in row_times]
    # A single survey that runs through midnight has two dates, but needs no `count_date`.
    if settings.count_date is None and has_two_consecutive_days(dates):
        spans = compute_spans(file, header, row_times, interval_s)
        if is_overnight(dates, spans):
            return list(zip(rows, spans, strict=True))
    indices = select_rows(file, "date", dates, settings.count_date)
    spans = compute_spans(file, header, [row_times[index] for index in indices], interval_s)
    return list(zip((rows[index] for index in indices), spans, strict=True))


def _get_most_specific_column(header: Header, rows: list[Row], role: str) -> list[str]:
    """Return the cells of the column with `role` that has the most distinct values.

    A sheet may have several such columns, for example a town and a junction. Without any, return
    blank cells.
    """
    columns = ([row.cells[index] for row in rows] for index in header.get_indices(role))
    return max(columns, key=lambda cells: len(set(cells)), default=[""] * len(rows))


def _iter_counts(
    file: Path, header: Header, rows: Sequence[tuple[Row, Span]], layout: Layout
) -> Iterator[_MovementCount]:
    """Yield each count above zero."""
    find_movement = cache(partial(labels.find_movement, layout))
    for (line, cells), span in rows:
        begin_s, end_s = span
        for column in header.count_columns:
            text = cells[column.column_index]
            if text in BLANK_COUNTS and len(header.count_columns) > 1:
                continue
            with locate_errors(file, line):
                value = parse_number(text, header.names[column.column_index], ",.")
                if value == 0:
                    continue
                movement = find_movement(*_get_movement_labels(header, column, cells))
                class_label = column.vehicle_class or header.get_cell(cells, "type")
                vehicle_class = labels.parse_vehicle_class(class_label)
            duration_h = 1 if column.is_hourly else (end_s - begin_s) / HOUR_S
            yield _MovementCount(line, span, movement, vehicle_class, value / duration_h)


def _get_movement_labels(
    header: Header, column: CountColumn, cells: list[str]
) -> tuple[str, str, str]:
    """Return the labels of a count's approach, exit and turn. A label that is absent is empty."""
    direction = header.get_cell(cells, "direction")
    if direction and not labels.parse_travel_direction(direction):
        raise ValueError(
            f"the direction '{direction}' could be an arm or a direction of travel; write it as NB "
            f"or northbound, or rename the column to 'approach' if it names arms"
        )
    approach = column.approach or header.get_cell(cells, "from") or direction
    if column.turn:
        return approach, "", column.turn
    turn = header.get_cell(cells, "turn")
    if not approach and (movement := labels.split_movement(turn)):
        approach, turn = movement
    return approach, header.get_cell(cells, "to"), turn


def _check_overlaps(file: Path, counts: list[_MovementCount], layout: Layout) -> None:
    """Raise `InputError` if two counts of one movement and vehicle class overlap in time."""
    counts_by_key = defaultdict(list)
    for count in counts:
        counts_by_key[count.movement, count.vehicle_class].append(count)
    for group in counts_by_key.values():
        group.sort(key=lambda count: (count.span, count.line))
        for earlier, later in pairwise(group):
            if later.span[0] < earlier.span[1]:
                first_line, second_line = sorted((earlier.line, later.line))
                movement = " to ".join(layout.arms[index].name for index in earlier.movement)
                raise InputError(
                    f"{file}, line {second_line}: line {first_line} already counts the movement "
                    f"{movement} in an overlapping period; give each row a distinct period, site "
                    f"or date, or label a row of sums 'Total'"
                )


def _iter_periods(
    file: Path,
    counts: list[_MovementCount],
    vehicle_types: list[VehicleType | None],
    layout: Layout,
) -> Iterator[Period]:
    """Split the time axis at every span boundary, and yield each period that has traffic.

    Spans may overlap, for example if buses are counted hourly and cars every 15 minutes.
    """
    boundaries_s = sorted({time_s for count in counts for time_s in count.span})
    if len(boundaries_s) > MAX_PERIODS:
        raise InputError(f"{file} exceeds the limit of {MAX_PERIODS:,} periods")
    index_by_time = {time_s: index for index, time_s in enumerate(boundaries_s)}
    paths_by_movement = {
        movement: layout.get_default_paths(movement) for movement in layout.legal_paths
    }
    rates_vph = np.zeros((len(boundaries_s) - 1, len(vehicle_types), len(layout.paths)))
    for count in counts:
        begin_s, end_s = count.span
        periods = slice(index_by_time[begin_s], index_by_time[end_s])
        type_index = vehicle_types.index(labels.get_vehicle_type(count.vehicle_class))
        paths = paths_by_movement[count.movement]
        rates_vph[periods, type_index, paths] += count.rate_vph / len(paths)
    for (begin_s, end_s), period_rates_vph in zip(pairwise(boundaries_s), rates_vph, strict=True):
        total_vph = float(period_rates_vph.sum())
        if total_vph > MAX_DEMAND_VPH:
            line = next(count.line for count in counts if count.span[0] <= begin_s < count.span[1])
            raise InputError(
                f"{file}, line {line}: the counts in this period of {end_s - begin_s:g} s sum to "
                f"{total_vph:,.0f} veh/h, and the limit is {MAX_DEMAND_VPH:,}"
            )
        if total_vph:
            yield Period(end_s - begin_s, total_vph, period_rates_vph.ravel() / total_vph)


def _iter_ignored_messages(
    file: Path, header: Header, skipped_lines: list[int], unselected_count: int
) -> Iterator[str]:
    """Yield the entries of `Demand.ignored` for unused columns and rows."""
    indices = sorted(header.get_indices("note", "metadata", "excluded", "unknown"))
    names = dict.fromkeys(header.names[index] for index in indices if header.names[index])
    if names:
        single_line_names = (" ".join(name.split()) for name in names)
        yield f"The column(s) {', '.join(single_line_names)} of {file.name}"
    if skipped_lines:
        lines = ", ".join(map(str, skipped_lines[:_MAX_LISTED_LINES]))
        if len(skipped_lines) > _MAX_LISTED_LINES:
            lines += ", ..."
        yield (
            f"{len(skipped_lines):,} row(s) of totals, remarks, bicycles or pedestrians, at "
            f"line(s) {lines}"
        )
    if unselected_count:
        yield f"{unselected_count:,} row(s) of other sites or dates"
