"""Tests of writing, reading and replaying traffic recordings."""

import pytest

from opencda_marl.cli import main
from sim_bridge.errors import InputError
from sim_bridge.traffic.recording import read_recording, write_recording
from sim_bridge.traffic.schedule import Stream, Trip
from tests.support import FLAGSHIP

RECORDING = """\
format_version,episode,depart_s,entry,exit,entry_lane,exit_lane
1,0,0.4,north,south,1,1
1,0,12.5,east,south,2,0
"""


def parse_recording_text(tmp_path, roads, text):
    """Return the only schedule of a recording with the content `text`."""
    file = tmp_path / "traffic.csv"
    file.write_bytes(text.encode())
    (schedule,) = read_recording(file, roads.layouts[0])
    return schedule


@pytest.mark.parametrize("demand_vph", [3600, 20])  # At 20 veh/h, some episodes are empty.
def test_replay_reproduces_recorded_episodes(build_manager, tmp_path, demand_vph):
    file = tmp_path / "traffic.csv"
    overrides = {"scenario.demand_vph": demand_vph, "scenario.time.arrivals_s": 90}
    arguments = ["record", "--profile", FLAGSHIP, "--episodes=8", "--out", str(file)]
    assert main([*arguments, *(f"--set={key}={value}" for key, value in overrides.items())]) == 0
    assert main(arguments) == 2  # An existing file is not overwritten.
    original_manager = build_manager(overrides)
    replay_manager = build_manager({"scenario.replay": str(file)})
    for number in range(8):
        expected = original_manager.generate_episode(Stream.EVALUATION, number)
        replayed = replay_manager.generate_episode(Stream.EVALUATION, number)
        assert replayed.vehicles.tolist() == expected.vehicles.tolist()
        assert replayed.schedule.arrivals_s == 90


@pytest.mark.parametrize(
    "text",
    [
        RECORDING,
        "\ufeff" + RECORDING.replace("\n", "\r\n"),
        RECORDING.replace(",", ";").replace(".", ","),
        RECORDING.replace(",", "\t"),
        "\n".join('"' + line.replace(",", '","') + '"' for line in RECORDING.splitlines()),
        "Morning peak,,\n\n" + RECORDING.upper().replace(",", ", ") + ",,,,\n",
        "".join(RECORDING.splitlines(keepends=True)[line] for line in (0, 2, 1)),
    ],
)
def test_spreadsheet_csv_dialects_give_same_trips(tmp_path, roads, text):
    assert parse_recording_text(tmp_path, roads, text).to_trips() == [
        Trip(0.4, "north", "south", 1, 1),
        Trip(12.5, "east", "south", 2, 0),
    ]


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected"),
    [
        ("1,0,0.4", "2,0,0.4", "line 2: format_version is 2"),
        ("east", "up", "line 3: entry 'up' is not an arm; valid arms are"),
        ("south,2,0", "south,0,0", "no path leads from east lane 0 to south lane 0"),
        ("12.5", "-1", "depart_s should be a number of 0 or more"),
        ("12.5", '"1,250"', "thousands or decimals"),
        ("12.5", "12,5", "more cells than the header"),
        ("south,2,0\n", "sou", "line 3: the row ends before the column 'entry_lane'"),
        ("12.5", '"12.5', "line 3: not valid CSV"),
        ("0.4,north,south,1,1\n1,0,12.5", '"0,4",north,south,1,1\n1,0,1.250', "line 3: the point"),
        (",exit_lane", "", "exactly one column 'exit_lane'"),
        (RECORDING, "", "is empty"),
    ],
)
def test_invalid_recording_is_rejected(tmp_path, roads, old_text, new_text, expected):
    with pytest.raises(InputError, match=expected):
        parse_recording_text(tmp_path, roads, RECORDING.replace(old_text, new_text))


def test_version_1_recording_round_trips(build_manager, version_1_directory, tmp_path):
    file = version_1_directory / "recording.csv"
    manager = build_manager({"scenario.replay": str(file)})
    episodes = [manager.generate_episode(Stream.EVALUATION, number) for number in range(2)]
    write_recording(tmp_path / "replayed.csv", [episode.schedule for episode in episodes])
    assert (tmp_path / "replayed.csv").read_bytes() == file.read_bytes()
