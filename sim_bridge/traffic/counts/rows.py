"""Separates a count sheet's data rows from its totals, remarks and repeated headers."""

import re
from collections.abc import Iterator
from pathlib import Path

from sim_bridge.errors import InputError
from sim_bridge.io.csv_reader import Row, Table, is_number, locate_errors, normalise_label
from sim_bridge.traffic.counts import labels
from sim_bridge.traffic.counts.header import Header, has_hourly_unit, is_unit
from sim_bridge.traffic.counts.periods import TIME_ROLES

MAX_ROWS = 200_000
# Placeholders that sheets use for a movement that does not exist.
BLANK_COUNTS = ("", "-", "--", "\u2013", "\u2014", "*")

# Spreadsheets save a vertically merged cell in its first row, and leave the others blank.
_MERGEABLE_ROLES = ("site", "date", "from", "direction", *TIME_ROLES)
_TOTAL_LABELS = ("total", "totals", "sum", "grand_total", "subtotal")
_LABEL_ROLES = ("date", "from", "direction", "to", "turn", "type", *TIME_ROLES)
# Cells that start with `#` but are data: spreadsheet errors such as `#N/A`, and ids such as `#12`.
_HASH_VALUE_PATTERN = re.compile(r"#\w+[!?/]|#\d+$")
# Text without digits, a footnote that starts with `*`, or a label such as `Source:`.
_FREE_TEXT_PATTERN = re.compile(r"\D*$|\*|[^\W\d][^\d,;\t]*:")


def read_count_rows(file: Path, table: Table, header: Header) -> tuple[list[Row], list[int]]:
    """Return the data rows, padded to the header's width, and the line numbers of skipped rows."""
    rows: list[Row] = []
    raw_rows: list[Row] = []
    skipped_lines: list[int] = []
    merged_cells: dict[int, str] = {}
    is_after_summary = False
    for line, raw_cells in _iter_body_rows(file, table, header):
        cells = raw_cells + [""] * (len(header.names) - len(raw_cells))
        if _is_remark(cells):
            skipped_lines.append(line)
            merged_cells.clear()  # A remark may start a section for another site, date or approach.
            continue
        is_summary = _is_summary_row(header, cells, is_after_summary, is_after_data=bool(rows))
        is_after_summary = is_summary
        if is_summary:
            skipped_lines.append(line)
            continue
        for index in header.get_indices(*_MERGEABLE_ROLES):
            cells[index] = cells[index] or merged_cells.get(index, "")
            merged_cells[index] = cells[index]
        if any(labels.is_non_motor(header.get_cell(cells, role)) for role in ("type", "turn")):
            skipped_lines.append(line)
            continue
        with locate_errors(file, line):
            _check_row_length(header, raw_cells)
            if table.delimiter == ",":
                _check_split_count(header, cells)
            _check_unknown_columns(header, cells)
        rows.append(Row(line, cells))
        raw_rows.append(Row(line, raw_cells))
    if table.delimiter == ",":
        _check_optional_column(file, header, raw_rows)
    return rows, skipped_lines


def _iter_body_rows(file: Path, table: Table, header: Header) -> Iterator[Row]:
    """Yield the rows below the header, except repeated headers and a row of units.

    A row of units updates `is_hourly` in `header.count_columns`.
    """
    header_rows = [_drop_blanks(table.header.cells), _drop_blanks(header.group_cells)]
    for index, row in enumerate(table.rows):
        if index >= MAX_ROWS:
            raise InputError(
                f"{file}, line {row.line}: the sheet exceeds the limit of {MAX_ROWS:,} rows"
            )
        if index == 0 and _is_unit_row(header, row.cells):
            header.count_columns = [
                column._replace(is_hourly=True)
                if has_hourly_unit(row.cells[column.column_index])
                else column
                for column in header.count_columns
            ]
        elif _drop_blanks(row.cells) not in header_rows:
            yield row


def _drop_blanks(cells: list[str]) -> list[str]:
    return [cell for cell in cells if cell]


def _is_unit_row(header: Header, cells: list[str]) -> bool:
    """Return whether the row has no digits, and a unit in every count column."""
    indices = [column.column_index for column in header.count_columns]
    has_digits = any(map(str.isdigit, "".join(cells)))
    return not has_digits and all(
        index < len(cells) and cells[index] and is_unit(cells[index]) for index in indices
    )


def _is_remark(cells: list[str]) -> bool:
    """Return whether the row is a `#` comment or a single cell of free text.

    A single cell with digits needs a `*` or a label, since it could be a wrongly delimited row.
    """
    if cells[0].startswith("#") and not _HASH_VALUE_PATTERN.match(cells[0]):
        return True
    first_cell, *other_cells = _drop_blanks(cells)
    return not other_cells and bool(_FREE_TEXT_PATTERN.match(first_cell))


def _is_summary_row(
    header: Header, cells: list[str], is_after_summary: bool, is_after_data: bool
) -> bool:
    """Return whether the row holds totals or other values derived from the data rows."""
    label_cells = [cells[index] for index in header.get_indices(*_LABEL_ROLES)]
    if any(map(labels.is_summary, label_cells)):
        return True
    # A site or a note may contain a summary word by coincidence, as in `Total petrol station`.
    first_cell = _drop_blanks(cells)[0]
    if labels.is_summary(first_cell) and (
        not any(label_cells) or normalise_label(first_cell) in _TOTAL_LABELS
    ):
        return True
    # Footers list peak hours, and split the grand total by vehicle class, in the time column.
    time_text = " ".join(cells[index] for index in header.get_indices(*TIME_ROLES))
    is_class_total = is_after_summary and bool(re.fullmatch(r"\W*[^\W\d]\D*", time_text))
    return is_class_total or (is_after_data and "peak_hour" in normalise_label(time_text))


def _check_row_length(header: Header, cells: list[str]) -> None:
    for column in header.count_columns:
        if column.column_index >= len(cells):
            raise ValueError(
                f"the row ends after {len(cells)} cell(s), before the column "
                f"'{header.names[column.column_index]}'; fill every count column, with 0 for none"
            )


def _check_split_count(header: Header, cells: list[str]) -> None:
    """Raise `ValueError` if a note or an unnamed column could hold the end of a count.

    An unquoted `1,200` or `22,5` is parsed as two cells, which shifts the rest of the row right.
    """
    unnamed_indices = [index for index in header.get_indices("unknown") if not header.names[index]]
    first_count_index = header.count_columns[0].column_index
    for index in (*header.get_indices("note"), *unnamed_indices):
        text = cells[index]
        if index > first_count_index and re.fullmatch(r"\d{1,3}(\.\d+)?", text):
            raise ValueError(f"{_format_split_count(text, index)}, or add text to the note")


def _check_optional_column(file: Path, header: Header, raw_rows: list[Row]) -> None:
    """Raise `InputError` if a site, date or id column after the counts could hold a count's end.

    This is possible only if some rows leave that column blank; see `_check_split_count`.
    """
    index = header.count_columns[-1].column_index + 1
    if index not in header.get_indices("site", "date", "metadata"):
        return
    text_by_line = {line: cells[index] if index < len(cells) else "" for line, cells in raw_rows}
    if all(text_by_line.values()):
        return
    for line, text in text_by_line.items():
        if re.fullmatch(r"\d{3}", text):
            message = _format_split_count(text, index)
            raise InputError(f"{file}, line {line}: {message}, or fill that column in every row")


def _format_split_count(text: str, column_index: int) -> str:
    return (
        f"'{text}' in column {column_index + 1} could be the end of a count that was split at a "
        f"comma, as in 1,200; write the count without a comma"
    )


def _check_unknown_columns(header: Header, cells: list[str]) -> None:
    """Raise `ValueError` for a number, a time, a unit or a vehicle class in an unknown column."""
    has_time_column = bool(header.get_indices(*TIME_ROLES))
    for index in header.get_indices("unknown"):
        text = cells[index]
        name = header.names[index]
        is_row_number = index == 0 and not name and text.isdecimal()
        if is_row_number or not text:
            continue
        is_quantity = is_number(re.sub(r" ?min\w*$", "", text)) and text != "0"
        is_class = normalise_label(text) in labels.VEHICLE_CLASSES or labels.is_non_motor(text)
        could_be_time = not has_time_column and re.search(r"\d\W*(\d|[ap]m|min)", text.lower())
        if is_quantity or is_class or could_be_time or has_hourly_unit(text):
            raise ValueError(
                f"column {index + 1}, '{name}', is unknown and contains '{text}', which may affect "
                f"the counts; remove the column, or rename it to a movement such as NBL or to one "
                f"of from, to, turn, count, vph, begin, end, period, type, site, date, id, note"
            )
