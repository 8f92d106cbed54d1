"""Formats tables as CSV, Markdown and LaTeX, and reads JSON Lines files.

Method and task names are user input, so each formatter escapes its format's special characters.
"""

import csv
import io
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from opencda_marl.runs.stored_fields import check_fields
from sim_bridge.errors import InputError

_LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "≥": r"$\geq$",
    "≤": r"$\leq$",
    "≈": r"$\approx$",
    "[": "{[}",
    "]": "{]}",
}
# The opening bracket of an interval such as `[-2.0, 3.0]` stays unescaped, for readability.
_MARKDOWN_SPECIAL_PATTERN = re.compile(r"[\\`*_<>|&$~!]|\[(?![-\d])|(?<=\])\(")
_SPREADSHEET_FORMULA_PATTERN = re.compile(r"\s*[=+\-@]|[\t\r]")


class TextTable(NamedTuple):
    """A table of formatted, unescaped strings. The first column holds the row labels."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def format_setting_value(value: Any) -> str:
    """Return `value` in the syntax of `--set`: a string unquoted, and anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def format_assignments(settings: Mapping[str, Any]) -> list[str]:
    """Return a `key=value` string for each setting."""
    return [f"{key}={format_setting_value(value)}" for key, value in settings.items()]


def format_csv(rows: Sequence[dict[str, object]]) -> str:
    """Return CSV text whose columns are the union of the rows' keys, in order of appearance."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(map(_escape_formula, columns))
    for row in rows:
        writer.writerow(_escape_formula(row.get(column)) for column in columns)
    return buffer.getvalue()


def _escape_formula(value: object) -> object:
    """Prefix an apostrophe to a string that a spreadsheet would evaluate as a formula."""
    is_formula = isinstance(value, str) and _SPREADSHEET_FORMULA_PATTERN.match(value)
    return f"'{value}" if is_formula else value


def format_markdown(table: TextTable) -> str:
    header, *rows = (
        f"| {' | '.join(map(_escape_markdown, row))} |" for row in (table.header, *table.rows)
    )
    alignment = "|---|" + "--:|" * (len(table.header) - 1)
    return "\n".join([f"### {_escape_markdown(table.title)}", "", header, alignment, *rows, ""])


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL_PATTERN.sub(r"\\\g<0>", " ".join(text.split()))


def format_latex(table: TextTable) -> str:
    """Return a LaTeX `table` environment, which requires the `booktabs` package."""
    header, *rows = (
        " & ".join(map(_escape_latex, row)) + r" \\" for row in (table.header, *table.rows)
    )
    alignment = "l" + "r" * (len(table.header) - 1)
    lines = [
        r"\begin{table}",
        rf"\caption{{{_escape_latex(table.title)}}}",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        header,
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _escape_latex(text: str) -> str:
    return "".join(_LATEX_ESCAPES.get(character, character) for character in " ".join(text.split()))


def read_json_lines(file: Path, required_fields: type) -> list[dict[str, Any]]:
    """Return the object on each line of `file`, or an empty list if `file` does not exist.

    Raise InputError if a line is not JSON or does not match the TypedDict `required_fields`.
    """
    if not file.is_file():
        return []
    entries = []
    for line_number, line in enumerate(file.read_bytes().splitlines(), start=1):
        location = f"{file}, line {line_number}"
        try:
            entry = json.loads(line)
        except ValueError as error:
            raise InputError(f"{location}: invalid JSON: {error}") from None
        check_fields(entry, required_fields, location)
        entries.append(entry)
    return entries
