"""Later commands on a sweep's directory keep, reuse and list every finished cell."""

import json
import os
import shutil

import pytest

from opencda_marl import cli
from opencda_marl.sweeps.planning import plan_cells
from tests.golden.write_archive import RESERVATION, SMALL_RUN_OVERRIDES
from tests.opencda_marl.sweeps.support import (
    PURSUIT_PROFILE,
    SMALL_SETTINGS,
    list_statuses,
    read_files,
    read_result_rows,
    run_sweep_command,
)

MAPPO = "marl/intersection/mappo"
# The arguments that select the cells of the sweep in the `version_1_directory` fixture.
VERSION_1_SETTINGS = SMALL_RUN_OVERRIDES | {
    "evaluation.swap_preferences": False,
    "MARL.mappo.critic_input": "local",
}
VERSION_1_CONDITION = "--evaluate-at=scenario.demand_vph=1800"
COUNTS_TEMPLATE = "from,to,count\nnorth,south,{}\n"
PROFILE_WITH_FILES = """\
extends: tabular/intersection/iql
plugins: [plugin.py]
scenario: {routes: counts.csv, time: {arrivals_s: 10}}
"""


def select_columns(rows, *columns):
    return [tuple(row[column] for column in columns) for row in rows]


def test_tables_include_cells_of_earlier_commands(tmp_path):
    arguments = tmp_path, "--profiles", PURSUIT_PROFILE
    assert run_sweep_command(*arguments, "--seeds", 1) == 0
    assert run_sweep_command(*arguments, "--seeds", 0) == 0
    rows = read_result_rows(tmp_path)
    assert select_columns(rows, "method", "seed") == [(PURSUIT_PROFILE, seed) for seed in "01"]
    assert {row["seeds"] for row in read_result_rows(tmp_path, "table.csv")} == {"2"}

    checkpoint_files = read_files(tmp_path, "*.safetensors")
    assert run_sweep_command(*arguments, settings=SMALL_SETTINGS | {"evaluation.episodes": 6}) == 0
    assert read_files(tmp_path, "*.safetensors") == checkpoint_files

    (tmp_path / "sweep.json").unlink()
    assert run_sweep_command(*arguments, settings=SMALL_SETTINGS | {"MARL.iql.alpha": 0.5}) == 0
    rows = read_result_rows(tmp_path)
    assert sorted(select_columns(rows, "MARL.iql.alpha", "episodes", "seed", "status")) == [
        ("0.1", "5", "0", "done"),
        ("0.1", "5", "1", "done"),
        ("0.1", "6", "0", "done"),
        ("0.5", "5", "0", "done"),
    ]
    assert len({row["method"] for row in rows}) == 3


@pytest.mark.skipif(os.name != "posix", reason="creates symbolic links")
def test_symlink_out_of_cell_requires_trust_option(tmp_path, capsys):
    sweep_directory = tmp_path / "sweep"
    arguments = sweep_directory, "--profiles", PURSUIT_PROFILE
    (cell,) = plan_cells([PURSUIT_PROFILE], [0], {}, SMALL_SETTINGS, sweep_directory)
    assert run_sweep_command(*arguments) == 0
    shutil.rmtree(cell.run_directory.evaluation_directory)
    checkpoints_directory = cell.run_directory.checkpoints_directory
    target = checkpoints_directory.rename(tmp_path / "other_disk")
    checkpoints_directory.symlink_to(target)

    assert run_sweep_command(*arguments) == 2
    assert f"{checkpoints_directory} -> {target}" in capsys.readouterr().err
    assert run_sweep_command(*arguments, "--trust-plugins") == 0
    assert select_columns(read_result_rows(sweep_directory), "status") == [("done",)]


def test_cells_are_reused_after_move_and_kept_after_input_change(tmp_path, capsys):
    directory = tmp_path / "original"
    directory.mkdir()
    (directory / "custom.yaml").write_text(PROFILE_WITH_FILES)
    (directory / "plugin.py").write_text("VALUE = 1\n")
    (directory / "counts.csv").write_text(COUNTS_TEMPLATE.format(400))
    settings = SMALL_SETTINGS | {"MARL.iql.episodes": 2, "evaluation.episodes": 1}
    arguments = directory / "sweep", "--profiles", directory / "custom.yaml"
    assert run_sweep_command(*arguments, settings=settings) == 0

    directory = directory.rename(tmp_path / "moved")
    arguments = directory / "sweep", "--profiles", directory / "custom.yaml"
    ignored_settings = {"evaluation.report": True, "description": "x", "training.table_limit_mb": 5}
    assert list_statuses(capsys, *arguments, settings=settings | ignored_settings) == ["done"]
    condition_option = "--evaluate-at=scenario.control=allway_stop"
    assert run_sweep_command(*arguments, condition_option, settings=settings) == 0
    (directory / "counts.csv").write_text(COUNTS_TEMPLATE.format(800))
    assert run_sweep_command(*arguments, settings=settings) == 0

    rows = read_result_rows(directory / "sweep")
    assert [row["condition"] for row in rows] == ["", "scenario.control=allway_stop", ""]
    assert rows[0]["method"] == rows[1]["method"] != rows[2]["method"]
    assert all(row["method"].startswith("custom scenario.routes_sha256=") for row in rows)


def test_sweep_does_not_execute_plugins_of_stored_cells(version_1_directory, tmp_path):
    marker_file = tmp_path / "executed"
    plugin = tmp_path / "stored.py"
    plugin.write_text(f"open({str(marker_file)!r}, 'w').close()\n")
    sweep_directory = version_1_directory / "sweep"
    for file in sweep_directory.glob("cells/marl*/**/profile.yaml"):
        file.write_text(file.read_text().replace("plugins: []", f"plugins: [{plugin}]"))
    arguments = sweep_directory, "--profiles", RESERVATION
    assert run_sweep_command(*arguments, settings=VERSION_1_SETTINGS) == 0
    assert len(read_result_rows(sweep_directory)) == 8
    assert not marker_file.exists()


def test_version_1_sweep_can_be_listed_reported_and_extended(version_1_directory, capsys):
    sweep_directory = version_1_directory / "sweep"
    old_rows = read_result_rows(sweep_directory)
    old_files = read_files(sweep_directory / "cells")
    arguments = sweep_directory, VERSION_1_CONDITION, "--profiles", MAPPO, RESERVATION
    statuses = list_statuses(capsys, *arguments, "--seeds", 0, 1, 2, settings=VERSION_1_SETTINGS)
    assert statuses == ["done", "done", "pending"] * 2
    assert cli.main(["report", str(sweep_directory)]) == 0
    assert f"minus {MAPPO}" in (sweep_directory / "report.html").read_text(encoding="utf-8")

    arguments = sweep_directory, VERSION_1_CONDITION, "--profiles", RESERVATION, "--seeds", 2
    assert run_sweep_command(*arguments, settings=VERSION_1_SETTINGS) == 0
    assert old_files.items() <= read_files(sweep_directory / "cells").items()
    rows = read_result_rows(sweep_directory)
    assert len(rows) == 10
    assert len({row["task"] for row in rows}) == 2
    run_rows = [row for row in rows if not row["changed_settings"]]
    for old_row, row in zip(old_rows, run_rows[:4], strict=True):
        assert old_row.items() <= row.items()
    mean_rows = [row for row in read_result_rows(sweep_directory, "table.csv") if not row["minus"]]
    assert set(select_columns(mean_rows, "method", "seeds")) == {(MAPPO, "2"), (RESERVATION, "3")}

    new_summary_file = sweep_directory / run_rows[-1]["evaluation"] / "summary.json"
    code_versions = "696e666", json.loads(new_summary_file.read_text())["code_version"]
    for file_name in ("table.md", "table.tex", "table.csv", "report.html"):
        text = (sweep_directory / file_name).read_text(encoding="utf-8")
        assert all(version in text for version in code_versions), file_name


def test_version_1_mappo_cells_are_not_pooled_with_centralised_ones(version_1_directory, capsys):
    sweep_directory = version_1_directory / "sweep"
    settings = VERSION_1_SETTINGS.copy()
    del settings["MARL.mappo.critic_input"]
    arguments = sweep_directory, "--profiles", MAPPO, "--seeds"
    assert list_statuses(capsys, *arguments, 0, 1, settings=settings) == ["pending"] * 2
    assert run_sweep_command(*arguments, 2, settings=settings) == 0
    rows = [row for row in read_result_rows(sweep_directory) if row["profile"] == MAPPO]
    assert set(select_columns(rows, "method", "seed")) == {
        (f"{MAPPO} MARL.mappo.critic_input=local", "0"),
        (f"{MAPPO} MARL.mappo.critic_input=local", "1"),
        (f"{MAPPO} MARL.mappo.critic_input=centralised", "2"),
    }


def test_duplicate_version_1_cell_counts_once(version_1_directory):
    sweep_directory = version_1_directory / "sweep"
    cell = next(sweep_directory.glob("cells/marl*seed0*"))
    shutil.copytree(cell, cell.with_name(cell.name[:-10] + "0123456789"))
    assert run_sweep_command(sweep_directory, "--profiles", MAPPO, settings=VERSION_1_SETTINGS) == 0
    assert len(read_result_rows(sweep_directory)) == 8


def test_inactive_varied_key_gets_one_cell_per_value(version_1_directory, capsys):
    vary_option = "--vary=MARL.pcmasac.hidden_dim=8,16"
    arguments = version_1_directory / "sweep", "--profiles", RESERVATION, vary_option
    assert list_statuses(capsys, *arguments, settings=VERSION_1_SETTINGS) == ["done", "pending"]
