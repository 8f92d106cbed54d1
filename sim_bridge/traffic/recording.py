"""Reads and writes traffic recordings: CSV files of schedules, with one row per vehicle.

The format version is a column, not a comment line, so that a spreadsheet program preserves it.
"""

import csv
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from sim_bridge.dynamics.vehicle_types import VehicleType, deduplicate_vehicle_types
from sim_bridge.errors import InputError
from sim_bridge.io.csv_reader import (
    locate_errors,
    normalise_label,
    parse_integer,
    parse_number,
    read_table,
)
from sim_bridge.io.files import replace_atomically
from sim_bridge.roads.layout import Layout
from sim_bridge.settings import ScenarioSettings
from sim_bridge.traffic.schedule import FixedDemand, Schedule, Stream, Trip

FORMAT_VERSION = 1
MAX_TIME_S = 86_400

_TRIP_COLUMNS = ("depart_s", "entry", "exit", "entry_lane", "exit_lane")
_REQUIRED_COLUMNS = ("format_version", "episode", *_TRIP_COLUMNS)
_TYPE_COLUMNS = VehicleType._fields

# A row's cells by column name. An absent column reads as an empty string.
_Cells = defaultdict[str, str]


def write_recording(file: Path, schedules: Iterable[Schedule]) -> None:
    """Write `schedules` to `file`. The vehicle type columns are omitted if no trip has a type."""
    schedules = list(schedules)
    has_types = any(any(schedule.vehicle_types) for schedule in schedules)
    type_columns = _TYPE_COLUMNS if has_types else ()
    blank_trip = [""] * len(_TRIP_COLUMNS)
    blank_type = [""] * len(type_columns)
    with (
        replace_atomically(file) as temporary_file,
        temporary_file.open("w", encoding="utf-8", newline="") as output,
    ):
        writer = csv.writer(output, lineterminator="\n")
        writer.writerow([*_REQUIRED_COLUMNS, "arrivals_s", *type_columns])
        for episode, schedule in enumerate(schedules):
            rows: list[tuple[Sequence[object], Sequence[object]]] = [
                (trip[:-1], trip.vehicle_type or blank_type) for trip in schedule.to_trips()
            ]
            # An empty episode gets one blank row; otherwise a replay would skip it.
            for trip_cells, type_cells in rows or [(blank_trip, blank_type)]:
                writer.writerow(
                    [FORMAT_VERSION, episode, *trip_cells, schedule.arrivals_s, *type_cells]
                )


def load_recorded_demand(file: Path, layout: Layout, scenario: ScenarioSettings) -> FixedDemand:
    """Return a demand that replays the recording `file`, in order, in every stream."""
    schedules = read_recording(file, layout)
    default_type = VehicleType.from_settings(scenario.vehicle)
    vehicle_types = [
        vehicle_type or default_type
        for schedule in schedules
        for vehicle_type in schedule.vehicle_types
    ]
    return FixedDemand(
        schedules_by_stream=dict.fromkeys(Stream, schedules),
        shuffle=False,
        vehicle_types=deduplicate_vehicle_types(vehicle_types, file),
    )


def read_recording(file: Path, layout: Layout) -> list[Schedule]:
    """Return the schedules in `file`, sorted by episode number and validated against `layout`."""
    trips_by_episode: defaultdict[int, list[Trip]] = defaultdict(list)
    arrivals_s: defaultdict[int, float] = defaultdict(float)
    rows = _read_rows(file)
    # In a file with decimal commas, a point could be a thousands separator.
    ambiguous_marks = ",." if any("," in cells["depart_s"] for _, cells in rows) else ","
    for line, cells in rows:
        with locate_errors(file, line):
            version = parse_integer(cells["format_version"], "format_version")
            if version != FORMAT_VERSION:
                raise ValueError(
                    f"format_version is {version}, but this release supports only {FORMAT_VERSION}"
                )
            episode = parse_integer(cells["episode"], "episode")
            trips = trips_by_episode[episode]  # Creates the entry of an empty episode, too.
            if cells["arrivals_s"]:
                duration_s = _parse_time(cells, "arrivals_s", ambiguous_marks)
                arrivals_s[episode] = max(arrivals_s[episode], duration_s)
            if any(cells[column] for column in _TRIP_COLUMNS):
                trip = _parse_trip(cells, layout, ambiguous_marks)
                trips.append(trip)
                arrivals_s[episode] = max(arrivals_s[episode], trip.depart_s)
    if not any(trips_by_episode.values()):
        raise InputError(f"{file} contains no vehicles")
    return [
        Schedule.from_trips(trips_by_episode[episode], arrivals_s[episode])
        for episode in sorted(trips_by_episode)
    ]


def _is_header(cells: list[str]) -> bool:
    return len(set(map(normalise_label, cells)).intersection(_REQUIRED_COLUMNS)) > 2


def _read_rows(file: Path) -> list[tuple[int, _Cells]]:
    """Return the line number and the cells of each row below the header."""
    expected_format = f"a traffic recording: the header {','.join(_REQUIRED_COLUMNS)} is missing"
    table = read_table(file, _is_header, expected_format)
    names = list(map(normalise_label, table.header.cells))
    for column in (*_REQUIRED_COLUMNS, "arrivals_s", *_TYPE_COLUMNS):
        if names.count(column) > 1 or (column in _REQUIRED_COLUMNS and column not in names):
            raise InputError(
                f"{file}, line {table.header.line}: expected exactly one column '{column}', "
                f"found {names.count(column)}"
            )
    min_cell_count = 1 + max(map(names.index, _REQUIRED_COLUMNS))
    rows: list[tuple[int, _Cells]] = []
    for line, cells in table.rows:
        if len(cells) < min_cell_count:
            raise InputError(
                f"{file}, line {line}: the row ends before the column '{names[len(cells)]}'"
            )
        rows.append((line, defaultdict(str, zip(names, cells, strict=False))))
    return rows


def _parse_time(cells: _Cells, column: str, ambiguous_marks: str) -> float:
    time_s = parse_number(cells[column], column, ambiguous_marks)
    if time_s > MAX_TIME_S:
        raise ValueError(f"{column} '{cells[column]}' exceeds the limit of {MAX_TIME_S:,} s")
    return time_s


def _parse_arm(cells: _Cells, column: str, layout: Layout) -> int:
    """Return the index into `layout.arms` of the arm that `column` names."""
    arm_names = [arm.name for arm in layout.arms]
    name = normalise_label(cells[column])
    if name not in arm_names:
        raise ValueError(
            f"{column} '{cells[column]}' is not an arm; valid arms are {', '.join(arm_names)}"
        )
    return arm_names.index(name)


def _parse_trip(cells: _Cells, layout: Layout, ambiguous_marks: str) -> Trip:
    depart_s = _parse_time(cells, "depart_s", ambiguous_marks)
    entry_arm = _parse_arm(cells, "entry", layout)
    exit_arm = _parse_arm(cells, "exit", layout)
    entry_name = layout.arms[entry_arm].name
    exit_name = layout.arms[exit_arm].name
    entry_lane = parse_integer(cells["entry_lane"], "entry_lane")
    exit_lane = parse_integer(cells["exit_lane"], "exit_lane")
    if (entry_arm, exit_arm, entry_lane, exit_lane) not in layout.path_index:
        raise ValueError(
            f"no path leads from {entry_name} lane {entry_lane} to {exit_name} lane {exit_lane}"
        )
    vehicle_type = None
    if any(cells[column] for column in _TYPE_COLUMNS):
        values = [parse_number(cells[column], column) for column in _TYPE_COLUMNS]
        vehicle_type = VehicleType(*values).validate_ranges()
    return Trip(depart_s, entry_name, exit_name, entry_lane, exit_lane, vehicle_type)
