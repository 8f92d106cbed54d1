"""The output and the error messages of the `inspect` command."""

import pytest

from opencda_marl import cli
from sim_bridge.io import xml_files
from tests.networks import build_gzipped, build_restricted_lanes, build_star


def get_inspect_error(capsys, file):
    """Run `inspect` on an invalid file, and return its stderr."""
    assert cli.main(["inspect", str(file)]) == 2
    return capsys.readouterr().err


def test_inspect_lists_arms_and_ignored_input_and_draws_zones(tmp_path, capsys):
    network_file = build_restricted_lanes(tmp_path / "user.net.xml")
    image_file = tmp_path / "roads.svg"
    assert cli.main(["inspect", str(network_file), "--out", str(image_file)]) == 0
    output = capsys.readouterr().out
    assert "north: entry edges n_in, exit edges n_out" in output
    assert "Ignored: 16 lane(s) closed to cars" in output
    assert "Ignored: The junction's signals" in output
    svg = image_file.read_text()
    assert "<!-- west -->" in svg  # matplotlib writes each label as a comment.
    assert "#f2b8b0" in svg  # The colour of conflict zones.


@pytest.mark.parametrize(
    ("file_name", "corrupt", "expected_message"),
    [
        ("a.net.xml", lambda text: text[: len(text) // 2], "is cut short"),
        ("a.net.xml", lambda text: "", "is empty"),
        ("a.net.xml", lambda text: "<routes/>", "its root element is <routes>"),
        ("a.net.xml", lambda text: "<net/>", "not a valid SUMO network"),
        ("a.net.xml", lambda text: text.replace('to="n_out"', 'to="unknown_id"'), "unknown_id"),
        ("a.net.xml.gz", lambda text: text, "Not a gzipped file"),
        ("a.xodr", lambda text: "<OpenDRIVE/>", "netconvert could not build"),
        ("a.sumocfg", lambda text: "<configuration/>", "must name one net-file"),
        (
            "a.sumocfg",
            lambda text: '<configuration><n v="b.xml"/></configuration>',
            "b.xml, which does not exist",
        ),
    ],
)
def test_invalid_network_gives_one_error_line_with_the_file_name(
    tmp_path, capsys, file_name, corrupt, expected_message
):
    valid_text = build_star(tmp_path / "valid.net.xml").read_text()
    file = tmp_path / file_name
    file.write_text(corrupt(valid_text))
    (line,) = get_inspect_error(capsys, file).splitlines()
    assert str(file) in line
    assert expected_message in line


def test_external_references_and_entity_expansion_are_rejected(tmp_path, capsys):
    other_file = tmp_path / "other.txt"
    other_file.write_text("private content")
    # Each entity expands to ten copies of the previous one.
    nested_entities = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(10))
    file = tmp_path / "a.net.xml"
    for text in (
        f'<!DOCTYPE net [<!ENTITY e SYSTEM "{other_file.as_uri()}">]><net>&e;</net>',
        f'<net><include href="{other_file}"/></net>',
        f'<!DOCTYPE net [<!ENTITY e0 "ha">{nested_entities}]><net version="&e10;"/>',
    ):
        file.write_text(text)
        assert "private content" not in get_inspect_error(capsys, file)


def test_size_limit_applies_to_decompressed_content(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(xml_files, "MAX_BYTES", 10_000)
    file = build_gzipped(tmp_path / "a.net.xml")
    assert file.stat().st_size < 10_000
    assert "larger than the limit" in get_inspect_error(capsys, file)
