"""Escaping of user-supplied names in each table format."""

import csv
import io

from opencda_marl.evaluation.formats import TextTable, format_csv, format_latex, format_markdown

SPECIAL_NAME = "=cmd() | <b>_a_</b> [x](y) 50% \\input{z}"
TABLE = TextTable("T", ["A", "B"], [[SPECIAL_NAME, "1.0 [-2.0, 3.0]"]])


def test_csv_escapes_formulas_but_not_negative_numbers():
    text = format_csv([{"@a": SPECIAL_NAME, "b": -1.5}])
    assert list(csv.reader(io.StringIO(text))) == [["'@a", "b"], [f"'{SPECIAL_NAME}", "-1.5"]]


def test_markdown_escapes_markup_but_not_intervals():
    expected_row = r"| =cmd() \| \<b\>\_a\_\</b\> \[x]\(y) 50% \\input{z} | 1.0 [-2.0, 3.0] |"
    assert expected_row in format_markdown(TABLE)
    assert r"[1]\(x)" in format_markdown(TextTable("T", ["[1](x)"], []))


def test_latex_escapes_special_characters():
    expected = r"\_a\_\textless{}/b\textgreater{} {[}x{]}(y) 50\% \textbackslash{}input\{z\} &"
    assert expected in format_latex(TABLE)
