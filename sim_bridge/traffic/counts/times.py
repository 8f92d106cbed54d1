"""Parses the times and dates of a count sheet."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from datetime import date, datetime
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from dateutil import parser

from sim_bridge.io.csv_reader import is_number, parse_number

HOUR_S = 3600
HALF_DAY_S = 12 * HOUR_S
DAY_S = 24 * HOUR_S
# Plain numbers with a smaller spacing are not read as seconds: 700 and 715 are 15 minutes apart.
_MIN_PERIOD_S = 300
# Bounds the backtracking of the patterns below.
_MAX_TEXT_LENGTH = 100

_MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_DATE = rf"(?:[a-z]+,? )?\d+[-/.]\d+[-/.]\d+|(?=[^:]*(?:{_MONTH}))[^:]*\d"
_MERIDIEM = r" ?[ap]\.?(?: ?m\.?)?"
_SECONDS = r":\d\d(?:\.\d+)?"
_CLOCK = (
    rf"\d\d?(?:[:h]\d\d(?:{_SECONDS})?|\.(?:00|15|30|45))(?:{_MERIDIEM})?"
    rf"|\d\d?(?:\.\d\d)?{_MERIDIEM}"
)
# A UTC offset must follow a date and seconds; otherwise `-07:15` is the end of a range.
_UTC_OFFSET = r"(?(date)(?:z|(?<=:\d\d:\d\d)[-+]\d\d:?\d\d)?)"
_TIME_PATTERN = re.compile(
    rf"(?:(?P<date>{_DATE})(?:,? |t))?(?:(?P<clock>{_CLOCK}){_UTC_OFFSET}|(?P<number>[\d.,]+))"
    r"(?: ?(?:h|hrs))?"
)
_RANGE_SEPARATOR = re.compile(r" ?(?:[-\u2010-\u2015\u2212~]|to) ?")

Span = tuple[float, float]  # The begin and the end, in seconds.


class ParsedTime(NamedTuple):
    """A time cell: either a clock time, or a plain number whose unit depends on the whole sheet."""

    text: str  # The original cell, for error messages.
    date: str  # The date before the time, if any.
    clock_s: float | None  # Seconds since midnight; None for a plain number.
    number: str = ""  # The plain number; empty for a clock time.
    has_meridiem: bool = False  # Whether the text includes AM or PM.


def _normalise_text(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).lower().split())


@lru_cache(maxsize=4096)
def match_time(text: str) -> ParsedTime | None:
    """Parse a single time with an optional leading date. Return None for any other `text`."""
    if len(text) > _MAX_TEXT_LENGTH:
        return None
    match = _TIME_PATTERN.fullmatch(_normalise_text(text))
    if not match:
        return None
    date_text = match["date"] or ""
    if number := match["number"]:
        return ParsedTime(text, date_text, None, number) if is_number(number) else None
    # Rewrite the formats that dateutil rejects or misreads.
    clock = re.sub(r"(?<=[apm])[. ]+", "", match["clock"])  # `4 p. m.` becomes `4 pm`.
    clock = re.sub(r"^(\d+)[.h]", r"\1:", clock)  # `7.15` and `7h15` become `7:15`.
    clock = re.sub(r"^((?:1[3-9]|2\d):[\d:]+) ?pm$", r"\1", clock)  # `16:00 pm` becomes `16:00`.
    clock, day_count = re.subn(r"^24:(?=[\d:]+$)", "0:", clock)  # `24:15` is the next day's `0:15`.
    try:
        parsed = parser.parse(clock, default=datetime.min)
    except parser.ParserError:
        return None
    clock_s = (parsed - datetime.min).total_seconds() + day_count * DAY_S
    return ParsedTime(text, date_text, clock_s, has_meridiem=clock[-1].isalpha())


def parse_time(text: str, column: str) -> ParsedTime:
    """Parse a single time. `column` names the cell in the `ValueError` for an invalid `text`."""
    if time := match_time(text):
        return time
    raise ValueError(f"{column} '{text}' is not a time; write it as 7:15, 19:15 or 7:15 PM")


@lru_cache(maxsize=4096)
def parse_period(text: str, column: str) -> tuple[ParsedTime, ParsedTime | None]:
    """Return the begin and end of a range such as `4:00-4:15 PM`, or a single time and None."""
    if time := match_time(text):
        return time, None
    for separator in _RANGE_SEPARATOR.finditer(text.lower()):
        begin = match_time(text[: separator.start()])
        end = match_time(text[separator.end() :])
        if begin and end:
            if end.has_meridiem and re.fullmatch(r"\d\d?", begin.number):  # As in `4-5 PM`.
                begin = parse_time(f"{begin.number}:00", column)._replace(date=begin.date)
            return begin, end
    return parse_time(text, column), None


@lru_cache(maxsize=4096)
def parse_dates(text: str) -> tuple[date, ...]:
    """Return `text` parsed month-first and day-first, or an empty tuple if it is not a date."""
    if len(text) > _MAX_TEXT_LENGTH:
        return ()
    text = _normalise_text(text)
    if not re.fullmatch(_DATE, text):
        return ()
    is_year_first = bool(re.search(r"\d{4}[-/.]", text))
    try:
        return tuple(
            parser.parse(text, default=datetime.min, dayfirst=day_first).date()
            for day_first in (False, not is_year_first)
        )
    except (parser.ParserError, OverflowError):
        return ()


def compute_day_differences(first_date: str, second_date: str) -> set[int]:
    """Return the days from `first_date` to `second_date`, in month-first and day-first order."""
    date_pairs = zip(parse_dates(first_date), parse_dates(second_date), strict=False)
    return {(second - first).days for first, second in date_pairs}


def is_hhmm(times: Collection[ParsedTime]) -> bool:
    """Return True if the plain numbers in `times` are HHMM clock times, and False for seconds.

    Raise `ValueError` if both interpretations are plausible, or neither is.
    """
    numbers = list(dict.fromkeys(time.number for time in times if time.number))
    if not numbers:
        return False
    values = sorted({parse_number(number, "the time", ",.") for number in numbers})
    gaps = [later - earlier for earlier, later in pairwise(values)]
    fits_clock = values[-1] <= 2400 and all(value % 1 == 0 and value % 100 < 60 for value in values)
    if fits_clock and any(re.fullmatch(r"0\d{3}", number) for number in numbers):
        return True
    # Small numbers are more likely hours or minutes than times just after midnight. Clock times
    # fall on a multiple of five minutes, or one minute before it for an inclusive end.
    fits_clock &= values[-1] >= _MIN_PERIOD_S and all(value % 5 in (0, 4) for value in values)
    fits_seconds = min(gaps, default=_MIN_PERIOD_S) >= _MIN_PERIOD_S
    fits_seconds &= all(time.number and not time.date for time in times)
    if fits_clock != fits_seconds:
        return fits_clock
    if fits_seconds and values[0] == 0 and values[-1] != 2400:
        return False
    raise ValueError(
        f"the unit of the times {', '.join(numbers[:2])} is ambiguous; write clock times with a "
        f"colon, as 7:15, or name the columns begin_s and end_s for seconds"
    )


def convert_to_seconds(time: ParsedTime, as_hhmm: bool) -> float:
    """Return `time` in seconds. A plain number is read as HHMM if `as_hhmm`, or else as seconds."""
    if time.clock_s is not None:
        return time.clock_s
    value = parse_number(time.number, "the time", ",.")
    return HOUR_S * (value // 100) + 60 * (value % 100) if as_hhmm else value


def compute_span(begin: ParsedTime, end: ParsedTime, as_hhmm: bool) -> Span:
    """Return both times in seconds since the midnight before `begin`.

    Raise `ValueError` if `end` is not after `begin`.
    """
    begin_s = convert_to_seconds(begin, as_hhmm)
    end_s = convert_to_seconds(end, as_hhmm)
    is_clock = as_hhmm or begin.clock_s is not None
    if end.has_meridiem and _is_meridiem_ambiguous(begin, begin_s):
        # Choose the latest matching begin: 4:00-4:15 PM starts in PM, 11:45-12:00 PM in AM.
        duration_s = (end_s - begin_s) % HALF_DAY_S or HALF_DAY_S
        begin_s = (end_s - duration_s) % DAY_S
    if day_count := _count_days(begin, end):
        end_s += day_count * DAY_S
    elif begin.has_meridiem and _is_meridiem_ambiguous(end, end_s):
        # Choose the earliest matching end, as in 4:00 PM-4:15 and 12:00 AM-12:15.
        end_s = begin_s + (end_s - begin_s) % HALF_DAY_S
    elif is_clock and end_s < begin_s:
        # The clock wrapped: at midnight, or after 12:59 on a 12-hour clock without AM or PM.
        is_twelve_hour = _is_meridiem_ambiguous(end, end_s) and HALF_DAY_S <= begin_s < 13 * HOUR_S
        duration_s = (end_s - begin_s) % (HALF_DAY_S if is_twelve_hour else DAY_S)
        if duration_s <= HALF_DAY_S and (begin_s >= HALF_DAY_S or is_twelve_hour):
            end_s = begin_s + duration_s
    if end_s <= begin_s:
        raise ValueError(
            f"the end, {end.text}, is not after the begin, {begin.text}; correct it, or add AM "
            f"and PM"
        )
    # Round an inclusive end, as in 7:00-7:14 or 7:00:00-7:14:59, up to a multiple of five minutes.
    if is_clock and begin_s % 300 == 0 and end_s % 300 in (240, 299):
        end_s += -end_s % 300
    return begin_s, end_s


def _is_meridiem_ambiguous(time: ParsedTime, time_s: float) -> bool:
    """Return whether `time` is from 1:00 to 12:59 without AM or PM."""
    return not time.has_meridiem and HOUR_S <= time_s < 13 * HOUR_S


def _count_days(begin: ParsedTime, end: ParsedTime) -> int:
    """Return 1 if `end` is dated a day after `begin`, and 0 if the dates are equal or missing."""
    if not (begin.date and end.date) or begin.date == end.date:
        return 0
    if day_counts := compute_day_differences(begin.date, end.date) & {0, 1}:
        return min(day_counts)
    raise ValueError(
        f"the period from {begin.text} to {end.text} must end on the same day or the next"
    )


def parse_title_interval(titles: Iterable[str]) -> float | None:
    """Return the interval in seconds that a title such as `15 Minute Counts` states.

    Return None if `titles` state no interval, or several different ones.
    """
    minutes = r"([1-9]\d?)[ -]?min(?:ute)?s?\b"
    pattern = rf"(?<!peak )\b{minutes} (?:\w+ ){{0,2}}(?:count|interval)|interval\W+{minutes}"
    matches = (match for title in titles for match in re.finditer(pattern, _normalise_text(title)))
    intervals_s = {60.0 * int(match[1] or match[2]) for match in matches}
    return intervals_s.pop() if len(intervals_s) == 1 else None


def infer_interval(times_s: Collection[float]) -> float | None:
    """Return the minimum spacing of `times_s`; None if it exceeds an hour or all are equal."""
    sorted_s = sorted(set(times_s))
    gaps_s = [later - earlier for earlier, later in pairwise(sorted_s)]
    if gaps_s:  # The clock may wrap between the last time and the first.
        gaps_s += [sorted_s[0] + cycle_s - sorted_s[-1] for cycle_s in (HALF_DAY_S, DAY_S)]
    return min((gap_s for gap_s in gaps_s if 0 < gap_s <= HOUR_S), default=None)
