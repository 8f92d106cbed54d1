"""Reads CSV files as spreadsheets export them, with title rows and local number formats."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from sim_bridge.errors import InputError

MAX_BYTES = 50_000_000
_MAX_TITLE_ROWS = 100
_DELIMITERS = ",;\t"
# Digits in groups of three, then optional decimals after a different separator.
_GROUPED_NUMBER = re.compile(r"[1-9]\d{0,2}([,. '\u2019])\d{3}(\1\d{3})*((?!\1)[,.]\d+)?")
_UNGROUPED_NUMBER = re.compile(r"\+?(\d+[,.]?\d*|[,.]\d+)([eE][-+]?\d+)?")


class Row(NamedTuple):
    line: int  # The line on which the row starts.
    cells: list[str]


class Table(NamedTuple):
    """A CSV table without its blank rows. No row has more cells than the header."""

    delimiter: str
    title_rows: list[Row]  # The rows before the header.
    header: Row
    rows: Iterator[Row]  # Parsed lazily, so iteration may raise `InputError`.


@contextmanager
def locate_errors(file: Path, line: int) -> Iterator[None]:
    """Convert a `ValueError` to an `InputError` that names the file and the line."""
    try:
        yield
    except ValueError as error:
        raise InputError(f"{file}, line {line}: {error}") from None


def read_table(file: Path, is_header: Callable[[list[str]], bool], expected_format: str) -> Table:
    """Return the table whose header is the first row that satisfies `is_header`.

    Comma, semicolon and tab are tried as the delimiter, in that order. `expected_format` is a noun
    phrase for the error message if no header is found.
    """
    text = _read_text(file)
    for delimiter in _DELIMITERS:
        title_rows: list[Row] = []
        stream = io.StringIO(text)
        # Titles are free text that may have unbalanced quotes, so they are not parsed strictly.
        for row in islice(_iter_rows(file, stream, delimiter), _MAX_TITLE_ROWS):
            if len(row.cells) > 1 and is_header(row.cells):
                first_line = text.count("\n", 0, stream.tell()) + 1
                rows = _iter_rows(file, stream, delimiter, first_line, strict=True)
                return Table(delimiter, title_rows, row, _validate_rows(file, rows, row, delimiter))
            title_rows.append(row)
    raise InputError(f"{file} is not {expected_format}" if text.strip() else f"{file} is empty")


def _read_text(file: Path) -> str:
    try:
        if file.stat().st_size > MAX_BYTES:
            raise InputError(f"{file} is larger than the limit of {MAX_BYTES:,} bytes")
        return file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text; save it as 'CSV UTF-8'") from None


def _iter_rows(
    file: Path, stream: io.StringIO, delimiter: str, first_line: int = 1, strict: bool = False
) -> Iterator[Row]:
    """Yield the non-blank rows of `stream`, whose current position is on line `first_line`."""
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = first_line
    try:
        for raw_cells in reader:
            cells = list(map(_normalise_cell, raw_cells))
            if any(cells):
                yield Row(line, cells)
            line = first_line + reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{file}, line {line}: not valid CSV ({error}); a quote that opens a cell must close "
            f'at the end of that cell, and a quote inside it is written ""'
        ) from None


def _normalise_cell(cell: str) -> str:
    """Strip whitespace, and unwrap `="0700"`, the formula that preserves a leading zero."""
    cell = cell.strip()
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell


def _validate_rows(file: Path, rows: Iterator[Row], header: Row, delimiter: str) -> Iterator[Row]:
    """Yield `rows` without empty cells beyond the header's width, and reject malformed rows."""
    column_count = len(header.cells)
    for row in rows:
        if extra_cell := next(filter(None, row.cells[column_count:]), None):
            raise InputError(
                f"{file}, line {row.line}: more cells than the header has columns, starting "
                f"with '{extra_cell}'; remove any thousands separator, and quote text that "
                f"contains {delimiter!r}"
            )
        if any(_has_rows(cell, delimiter, column_count) for cell in row.cells if "\n" in cell):
            raise InputError(
                f"{file}, line {row.line}: a quoted cell spans lines that look like rows of the "
                f"table; close the quote on this line"
            )
        yield Row(row.line, row.cells[:column_count])


def _has_rows(cell: str, delimiter: str, column_count: int) -> bool:
    """Return whether a line of the multi-line `cell` looks like a row of the table.

    Two stray quotes on different lines are valid CSV, but merge all rows between them into a cell.
    """
    split_lines = (line.split(delimiter) for line in cell.split("\n"))
    return any(
        len(fields) >= max(column_count - 1, 2) and any(map(is_number, map(str.strip, fields)))
        for fields in split_lines
    )


@lru_cache(maxsize=4096)  # Called for each cell of a table, in which few labels are distinct.
def normalise_label(text: str) -> str:
    """Return the words of `text` in lower case, joined by underscores."""
    return "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text).lower()))


def is_number(text: str) -> bool:
    """Return whether `text` has the syntax of a non-negative number."""
    return bool(_GROUPED_NUMBER.fullmatch(text) or _UNGROUPED_NUMBER.fullmatch(text))


def parse_number(text: str, column: str, ambiguous_marks: str = ",") -> float:
    """Parse a finite, non-negative number with a decimal point or comma.

    A single separator before exactly three digits, as in `1,200`, raises `ValueError` if it is in
    `ambiguous_marks`, and is otherwise the decimal mark. `column` names the value in errors.
    """
    digits = unicodedata.normalize("NFKC", text)
    if match := _GROUPED_NUMBER.fullmatch(digits):
        mark, further_groups, decimals = match.groups()
        if further_groups or decimals or mark not in ",.":
            digits = digits.replace(mark, "")
        elif mark in ambiguous_marks:
            raise ValueError(
                f"the {'comma' if mark == ',' else 'point'} in {column} '{text}' could mark "
                f"thousands or decimals; write {digits.replace(mark, '')} for thousands, or give "
                f"two decimals"
            )
    value = float(digits.replace(",", ".")) if _UNGROUPED_NUMBER.fullmatch(digits) else math.inf
    if math.isinf(value):
        raise ValueError(f"{column} should be a number of 0 or more, not '{text}'")
    return value


def parse_integer(text: str, column: str) -> int:
    """Parse a non-negative integer, in any format that `parse_number` accepts."""
    value = parse_number(text, column)
    if not value.is_integer():
        raise ValueError(f"{column} should be a whole number, not '{text}'")
    return int(value)
