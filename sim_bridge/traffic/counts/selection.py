"""Selects the rows of one site or date from a count sheet that has several."""

from collections.abc import Hashable, Sequence
from pathlib import Path

from sim_bridge.errors import InputError
from sim_bridge.io.csv_reader import normalise_label
from sim_bridge.traffic.counts.times import parse_dates

_MAX_LISTED_CHOICES = 40


def select_rows(file: Path, role: str, cells: Sequence[str], requested: str | None) -> list[int]:
    """Return the indices of the `cells` that match `requested`. `role` is "site" or "date".

    Raise `InputError` unless exactly one distinct value matches. If `requested` is None, every
    value matches.
    """
    distinct_values = set(filter(None, cells))
    if len(distinct_values) == 1:  # Blank cells can only stand for this value.
        cells = [distinct_values.pop()] * len(cells)
    key_by_cell = {cell: _compute_key(role, cell) for cell in dict.fromkeys(cells)}
    choices: dict[Hashable, str] = {}  # The first spelling of each distinct value.
    for cell, key in key_by_cell.items():
        choices.setdefault(key, cell)

    setting = f"scenario.count_{role}"
    if requested is None:
        if len(choices) == 1:
            return list(range(len(cells)))
        message = f"{file} has counts of {len(choices):,} {role}s, so {setting} must select one"
    elif not any(cells):
        raise InputError(f"{setting} is '{requested}', but {file} has no {role}; set it to null")
    else:
        matches = _find_matches(role, requested, choices)
        if len(matches) == 1:
            return [index for index, cell in enumerate(cells) if key_by_cell[cell] == matches[0]]
        message = f"{setting}: '{requested}' matches {len(matches)} of the {role}s in {file}"
    raise InputError(f"{message}. Valid values are {_format_choices(list(choices.values()))}")


def _format_choices(choices: list[str]) -> str:
    text = ", ".join(f"'{choice}'" for choice in choices[:_MAX_LISTED_CHOICES])
    omitted_count = len(choices) - _MAX_LISTED_CHOICES
    return f"{text} and {omitted_count:,} more" if omitted_count > 0 else text


def _compute_key(role: str, text: str) -> Hashable:
    """Return a key that is equal across spellings, such as 007 and 7, or 3/4/26 and 03/04/2026."""
    if role == "date" and (dates := parse_dates(text)):
        return dates
    return normalise_label(text).lstrip("0") or text[:1]


def _find_matches(role: str, requested: str, choices: dict[Hashable, str]) -> list[Hashable]:
    """Return the keys of `choices` that match `requested`."""
    requested_key = _compute_key(role, requested)
    if requested_key in choices:
        return [requested_key]
    requested_dates = set(parse_dates(requested)) if role == "date" else set()
    if len(requested_dates) != 1:
        return []
    # An unambiguous date, such as 2026-03-04, matches 3/4/2026 in month-first or day-first order.
    return [key for key, cell in choices.items() if requested_dates.issubset(parse_dates(cell))]
