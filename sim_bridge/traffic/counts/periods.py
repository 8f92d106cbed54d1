"""Assigns a date and a time span to each row of a count sheet."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from sim_bridge.errors import InputError
from sim_bridge.io.csv_reader import Row, locate_errors, normalise_label
from sim_bridge.traffic.counts import times
from sim_bridge.traffic.counts.header import Header
from sim_bridge.traffic.counts.times import DAY_S, HALF_DAY_S, HOUR_S, ParsedTime, Span

TIME_ROLES = ("begin", "end", "period")


class RowTimes(NamedTuple):
    """The date and the times of one row. A sheet may omit `begin`, `end` or both."""

    line: int
    date: str
    begin: ParsedTime | None
    end: ParsedTime | None

    @property
    def endpoints(self) -> list[ParsedTime]:
        """Those of `begin` and `end` that are not None."""
        return [time for time in (self.begin, self.end) if time]


def parse_row_times(
    file: Path, header: Header, rows: Sequence[Row], date_cells: list[str]
) -> list[RowTimes]:
    """Return the date and times of each row. A cell of `date_cells` may include a time of day."""
    timestamps = [_match_timestamp(cell) for cell in date_cells]
    # If all timestamps are at midnight, they are only dates.
    has_time_in_date = any(timestamp and timestamp.clock_s for timestamp in timestamps)
    row_times = []
    for row, date_cell, timestamp in zip(rows, date_cells, timestamps, strict=True):
        with locate_errors(file, row.line):
            begin, end = _parse_time_cells(header, row.cells)
            if has_time_in_date and not (begin or end):
                begin = times.parse_time(date_cell, "the date")
        if timestamp:
            date = timestamp.date
        elif not date_cell and (first_time := begin or end):
            date = first_time.date
        else:
            date = date_cell
        row_times.append(RowTimes(row.line, date, begin, end))
    return row_times


def _match_timestamp(text: str) -> ParsedTime | None:
    """Return None unless `text` is a date followed by a time."""
    time = times.match_time(text)
    return time if time and time.date else None


def _parse_time_cells(
    header: Header, cells: list[str]
) -> tuple[ParsedTime | None, ParsedTime | None]:
    """Return a row's begin and end. `parse_header` never combines `period` with the other roles."""
    if "period" in header.indices_by_role:
        return times.parse_period(header.get_cell(cells, "period"), header.get_name("period"))
    begin, end = (
        times.parse_time(header.get_cell(cells, role), header.get_name(role))
        if role in header.indices_by_role
        else None
        for role in ("begin", "end")
    )
    return begin, end


def compute_spans(
    file: Path, header: Header, rows: Sequence[RowTimes], title_interval_s: float | None
) -> list[Span]:
    """Return each row's span. In a sheet without times it lasts `title_interval_s`, or an hour."""
    if not rows[0].endpoints:
        return [(0.0, title_interval_s or HOUR_S)] * len(rows)
    as_hhmm = _has_hhmm_times(file, header, rows)
    if not any(row.begin and row.end for row in rows):
        return _compute_uniform_spans(file, rows, as_hhmm, title_interval_s)
    spans = []
    for row in rows:
        with locate_errors(file, row.line):
            if not (row.begin and row.end):
                raise ValueError(
                    f"the period '{row.endpoints[0].text}' has no end; write it as 7:00-7:15"
                )
            spans.append(times.compute_span(row.begin, row.end, as_hhmm))
    return spans


def _has_hhmm_times(file: Path, header: Header, rows: Sequence[RowTimes]) -> bool:
    """Return whether the sheet's plain numbers are HHMM clock times; otherwise they are seconds."""
    column_names = (header.names[index] for index in header.get_indices(*TIME_ROLES))
    if any(normalise_label(name).endswith("_s") for name in column_names):
        return False
    numeric_rows = (row for row in rows if any(time.number for time in row.endpoints))
    with locate_errors(file, next(numeric_rows, rows[0]).line):
        return times.is_hhmm([time for row in rows for time in row.endpoints])


def _compute_uniform_spans(
    file: Path, rows: Sequence[RowTimes], as_hhmm: bool, title_interval_s: float | None
) -> list[Span]:
    """Return spans of equal duration, for a sheet that has only begin times or only end times."""
    times_s = []
    for row in rows:
        with locate_errors(file, row.line):
            times_s.append(times.convert_to_seconds(row.endpoints[0], as_hhmm))
    spacing_s = times.infer_interval(times_s)
    if title_interval_s and spacing_s not in (None, title_interval_s):
        raise InputError(
            f"{file}: the title states an interval of {title_interval_s / 60:g} minutes, but the "
            f"times have a different spacing; add each period's end, as in 7:00-7:15"
        )
    interval_s = title_interval_s or spacing_s or 0
    # Compare modulo 12 hours, because a 12-hour clock without AM or PM wraps at 12:59.
    clock_times_s = {time_s % HALF_DAY_S for time_s in times_s}
    for row, time_s in zip(rows, times_s, strict=True):
        adjacent_s = {(time_s + offset_s) % HALF_DAY_S for offset_s in (-interval_s, interval_s)}
        has_adjacent_period = spacing_s and adjacent_s & clock_times_s
        if not (title_interval_s or has_adjacent_period):
            raise InputError(
                f"{file}, line {row.line}: the duration of the period at '{row.endpoints[0].text}' "
                f"is unknown, as it has no adjacent period; write it as a range, as in 7:00-7:15"
            )
    begins_s = times_s if rows[0].begin else [(end_s - interval_s) % DAY_S for end_s in times_s]
    return [(begin_s, begin_s + interval_s) for begin_s in begins_s]


def compute_covered_duration(spans: Iterable[Span]) -> float:
    """Return the duration of the union of `spans`, in seconds."""
    total_s = last_end_s = 0.0
    for begin_s, end_s in sorted(spans):
        total_s += max(end_s - max(begin_s, last_end_s), 0)
        last_end_s = max(last_end_s, end_s)
    return total_s


def has_two_consecutive_days(dates: Sequence[str]) -> bool:
    """Return whether `dates` has exactly two distinct values, the second a day after the first."""
    distinct_dates = list(dict.fromkeys(dates))
    if len(distinct_dates) != 2:
        return False
    return 1 in times.compute_day_differences(*distinct_dates)


def is_overnight(dates: Sequence[str], spans: Sequence[Span]) -> bool:
    """Return whether the rows of two consecutive days run through midnight, within 24 hours."""
    times_by_date: dict[str, list[float]] = {}
    for date, span in zip(dates, spans, strict=True):
        times_by_date.setdefault(date, []).extend(span)
    first_day_s, second_day_s = times_by_date.values()
    crosses_midnight = max(first_day_s) == DAY_S and min(second_day_s) == 0
    return crosses_midnight and max(second_day_s) <= min(first_day_s)
