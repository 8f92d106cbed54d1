"""Parses a count sheet's header, of one or more rows, and assigns a role to each column.

A role is a key of the alias table `_ROLE_BY_LABEL`, or `excluded` for totals and non-motor traffic,
or `unknown`. A group row is a row above the header whose merged cells name the approaches.
"""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from sim_bridge.io.csv_reader import Table, normalise_label
from sim_bridge.traffic.counts import labels

_ROLE_BY_LABEL = labels.index_aliases(
    {
        "from": "entry approach arm origin leg from_arm from_edge entry_arm",
        "direction": "dir",
        "to": "exit destination to_arm to_edge exit_arm",
        "turn": "movement",
        "count": "counts vehicles volume vol vehicle_count",
        "vph": "veh_h veh_hr vehicles_per_hour",
        "begin": "start start_time begin_time time_start time_begin time_from from_time "
        "interval_start period_start begin_s start_s",
        "end": "end_time time_end time_ending time_to to_time interval_end period_end finish end_s",
        "period": "time interval time_period time_interval hour timestamp datetime date_time",
        "type": "class vclass vehicle_type vehicle_class",
        "date": "day count_date survey_date",
        "site": "site_id site_code site_name intid int_id intersection intersection_id "
        "intersection_name junction location station",
        "note": "notes comment comments remark remarks",
        "metadata": "id index row no lat latitude lon lng longitude weekday",
    }
)
_SINGLE_COLUMN_ROLES = ("from", "direction", "to", "turn", "begin", "end", "period", "type")
_HOURLY_UNIT = r"vph|vehs?_(?:h|hr|hour)|(?:vehs?_|vehicles_)?per_hour"
_UNIT_PATTERN = re.compile(rf"(?:^|_)(?:({_HOURLY_UNIT})|vehs?|vehicles|counts?|volume|hh_?mm)$")
# The number of rows above the header that are searched for the group row. Street names may lie
# between the two.
_MAX_GROUP_ROW_DISTANCE = 3


class CountColumn(NamedTuple):
    """A column of counts. An empty `approach`, `turn` or `vehicle_class` is read from each row."""

    column_index: int
    approach: str = ""
    turn: str = ""
    vehicle_class: str = ""
    is_hourly: bool = False  # The values are in veh/h, not vehicles per period.


@dataclass
class Header:
    """The parsed header. A column is either in `count_columns` or in `indices_by_role`."""

    names: list[str]
    group_cells: list[str] = field(default_factory=list)
    indices_by_role: dict[str, list[int]] = field(default_factory=dict)
    count_columns: list[CountColumn] = field(default_factory=list)

    def get_indices(self, *roles: str) -> list[int]:
        """Return the indices of the columns that have one of `roles`."""
        return [index for role in roles for index in self.indices_by_role.get(role, ())]

    def get_name(self, role: str) -> str:
        return self.get_cell(self.names, role)

    def get_cell(self, cells: list[str], role: str) -> str:
        """Return a row's cell in the first column with `role`, or "" if there is no such column."""
        return cells[self.indices_by_role[role][0]] if role in self.indices_by_role else ""


def strip_unit(text: str) -> str:
    """Return the normalised label without a trailing unit. A unit alone gives `count`."""
    label = normalise_label(text)
    unit = None if label in _ROLE_BY_LABEL else _UNIT_PATTERN.search(label)
    return (label[: unit.start()] or "count") if unit else label


def has_hourly_unit(text: str) -> bool:
    """Return whether `text` is, or ends in, a unit of vehicles per hour."""
    label = normalise_label(text)
    if label in _ROLE_BY_LABEL:
        return _ROLE_BY_LABEL[label] == "vph"
    unit = _UNIT_PATTERN.search(label)
    return bool(unit and unit[1])


def is_unit(text: str) -> bool:
    """Return whether `text` is a unit of counts, such as `veh/h`, or a placeholder such as `-`."""
    label = normalise_label(text)
    return not label or bool(_UNIT_PATTERN.fullmatch(label))


def is_header(cells: list[str]) -> bool:
    """Return whether `cells` is the header row of one of the supported sheet formats."""
    names = [strip_unit(cell) for cell in cells]
    roles = {_ROLE_BY_LABEL.get(name) for name in names}
    has_counts = bool(roles & {"count", "vph"} or set(names) & {*labels.VEHICLE_CLASSES, "total"})
    has_approach = bool(roles & {"from", "direction"})
    has_time = bool(roles & {"begin", "period"})
    turn_count = sum(name in labels.TURNS for name in names)
    movement_count = sum(labels.split_movement(name) is not None for name in names)

    has_row_per_movement = has_counts and ("turn" in roles or (has_approach and "to" in roles))
    has_column_per_turn = turn_count + has_approach > 1
    has_column_per_movement = movement_count + has_time > 1
    return has_row_per_movement or has_column_per_turn or has_column_per_movement


def parse_header(table: Table) -> Header:
    """Return the header of `table`. Raise `ValueError` if its columns are ambiguous."""
    column_count = len(table.header.cells)
    blank_row = [""] * column_count
    # The rows above the header, nearest first, padded or truncated to the header's width.
    upper_rows = [(row.cells + blank_row)[:column_count] for row in reversed(table.title_rows)]
    upper_cells = upper_rows[0] if upper_rows else blank_row
    header = Header(list(map(_resolve_column_name, table.header.cells, upper_cells)))

    names = [strip_unit(name) for name in header.names]
    turns = [name for name in names if name in labels.TURNS]
    has_approach_column = any(_ROLE_BY_LABEL.get(name) in ("from", "direction") for name in names)
    has_repeated_turns = len(set(turns)) < len(turns)
    is_grouped = not has_approach_column or (has_repeated_turns and bool(upper_rows))
    header.group_cells = _find_group_row(upper_rows, upper_cells) if is_grouped else upper_cells

    # Text in only the first cell is a title, unless it names an approach.
    first_group, *other_groups = header.group_cells
    has_groups = any(other_groups) or labels.parse_side(first_group, is_entry=True)
    group = ""
    for index, cell in enumerate(header.group_cells):
        group = cell or group  # A horizontally merged cell is saved in its first column.
        _add_column(header, index, group if has_groups else "", is_grouped)
    if not header.count_columns:
        _add_generic_count_columns(header)
    _check_count_columns(header)
    _resolve_roles(header)
    return header


def _resolve_column_name(name: str, upper_cell: str) -> str:
    """Return `name`, or if it is blank, the label of a cell merged with the row above."""
    is_label = strip_unit(upper_cell) in _ROLE_BY_LABEL or _is_excluded(upper_cell)
    return name or (upper_cell if is_label else "")


def _is_excluded(text: str) -> bool:
    return labels.is_summary(text) or labels.is_non_motor(text)


def _find_group_row(upper_rows: list[list[str]], default: list[str]) -> list[str]:
    """Return the nearest of `upper_rows` that names an approach, or else `default`."""
    for cells in upper_rows[:_MAX_GROUP_ROW_DISTANCE]:
        if any(labels.parse_side(cell, is_entry=True) for cell in cells):
            return cells
    return default


def _add_column(header: Header, index: int, group: str, is_grouped: bool) -> None:
    """Register column `index` as a count column or under its role. `group` is the text above it."""
    text = header.names[index]
    name = strip_unit(text)
    is_hourly = has_hourly_unit(text) or has_hourly_unit(group)
    role = _ROLE_BY_LABEL.get(name, "unknown")
    is_group_excluded = labels.is_non_motor(group) or (is_grouped and labels.is_summary(group))
    if role == "unknown" and (_is_excluded(text) or is_group_excluded):
        header.indices_by_role.setdefault("excluded", []).append(index)
    elif movement := labels.split_movement(name):
        approach, turn = movement
        header.count_columns.append(CountColumn(index, approach, turn, is_hourly=is_hourly))
    elif name in labels.TURNS:
        if is_grouped and not group:
            raise ValueError(
                f"column {index + 1}, '{text}', has no approach; add a column 'approach', or "
                f"name each approach in the row above, over its first column"
            )
        approach = group if is_grouped else ""
        turn = labels.TURNS[name]
        header.count_columns.append(CountColumn(index, approach, turn, is_hourly=is_hourly))
        if is_grouped:
            header.names[index] = f"{group} {text}"
    else:
        header.indices_by_role.setdefault(role, []).append(index)


def _add_generic_count_columns(header: Header) -> None:
    """Use the first of these as count columns: `count`, `vph`, vehicle classes, or `total`."""
    names = [strip_unit(name) for name in header.names]
    count_indices = (
        header.get_indices("count")
        or header.get_indices("vph")
        or [i for i in header.get_indices("unknown") if names[i] in labels.VEHICLE_CLASSES]
        or [i for i in header.get_indices("excluded") if names[i] == "total"]
    )
    header.count_columns = [
        CountColumn(
            index,
            vehicle_class=labels.VEHICLE_CLASSES.get(names[index], ""),
            is_hourly=has_hourly_unit(header.names[index]),
        )
        for index in count_indices
    ]
    header.indices_by_role = {
        role: remaining
        for role, indices in header.indices_by_role.items()
        if (remaining := [index for index in indices if index not in count_indices])
    }


def _check_count_columns(header: Header) -> None:
    """Raise `ValueError` if there is no count column, or if two count the same vehicles."""
    if not header.count_columns:
        raise ValueError("no column contains counts of motor vehicles")
    index_by_key: dict[tuple[str, str, str], int] = {}
    for column in header.count_columns:
        approach = labels.parse_side(column.approach, is_entry=True) or column.approach
        key = approach, column.turn, column.vehicle_class
        if key in index_by_key:
            raise ValueError(_format_duplicate(header, index_by_key[key], column.column_index))
        index_by_key[key] = column.column_index


def _resolve_roles(header: Header) -> None:
    """Reassign the roles that depend on other columns. Raise `ValueError` for duplicate roles."""
    roles = header.indices_by_role

    def reassign_role(old_role: str, new_role: str) -> None:
        if old_role in roles:
            roles.setdefault(new_role, []).extend(roles.pop(old_role))

    reassign_role("count", "excluded")
    reassign_role("vph", "excluded")
    # If the count columns name their approaches, `From` and `To` can only be times.
    if all(column.approach for column in header.count_columns):
        reassign_role("from", "begin")
        reassign_role("to", "end")
    if "from" in roles:
        reassign_role("direction", "unknown")
    if "begin" in roles:
        reassign_role("period", "metadata" if "end" in roles else "unknown")
    elif "end" in roles:
        reassign_role("period", "begin")
    for role in _SINGLE_COLUMN_ROLES:
        indices = header.get_indices(role)
        if len(indices) > 1:
            raise ValueError(_format_duplicate(header, indices[0], indices[1]))


def _format_duplicate(header: Header, first_index: int, second_index: int) -> str:
    return (
        f"columns {first_index + 1} and {second_index + 1}, '{header.names[first_index]}' and "
        f"'{header.names[second_index]}', are duplicates; remove or rename one"
    )
