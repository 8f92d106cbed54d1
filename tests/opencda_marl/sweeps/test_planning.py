"""Planning a sweep and validating its options. No test here runs a cell."""

from pathlib import Path

import pytest

from opencda_marl import cli
from opencda_marl.sweeps.planning import parse_variations, plan_cells
from opencda_marl.sweeps.sweep import select_shard
from tests.support import FLAGSHIP


def test_sweep_rejects_output_directory_with_unrelated_result_file(tmp_path, capsys):
    (tmp_path / "table.tex").write_text("unrelated content")
    arguments = ["--profiles", "baselines/intersection/fixed_signal", f"--out={tmp_path}"]
    assert cli.main(["sweep", *arguments]) == 2
    assert "contains table.tex" in capsys.readouterr().err


def test_each_backend_is_separate_task():
    cells = plan_cells([FLAGSHIP], [0], {"backend": ["sumo", "carla", "cosim"]}, {}, Path("sweep"))
    assert len({cell.task for cell in cells}) == 3


def test_cell_directory_changes_with_profile_plugin_or_input_file(tmp_path):
    profile_file = tmp_path / "custom.yaml"
    contents = {
        tmp_path / "plugin.py": "A = 1\n",
        tmp_path / "counts.csv": "from,to,count\nnorth,south,100\n",
        profile_file: (
            "plugins: [plugin.py]\nscenario: {routes: counts.csv}\ntraining: {decisions: 1}\n"
        ),
    }
    directories = []
    for changed_file in (None, None, *contents):
        for file, content in contents.items():
            file.write_text(content.replace("1", "2") if file == changed_file else content)
        (cell,) = plan_cells([str(profile_file)], [0], {}, {}, Path("sweep"))
        directories.append(cell.run_directory.path)
    assert directories[0] == directories[1]
    assert len(set(directories)) == 4


def test_variation_values_are_parsed_as_yaml():
    variations = ["a=1e-3, 2", "b=[1, 2],{c: x}", "scenario.junction=007,8"]
    assert parse_variations(variations, "--vary") == {
        "a": [0.001, 2],
        "b": [[1, 2], {"c": "x"}],
        "scenario.junction": ["007", "8"],
    }


@pytest.mark.parametrize("shard_numbers", [(0, 1, 2), (1, 2, 3)])
def test_shards_select_each_cell_exactly_once(shard_numbers):
    cells = list(range(7))
    selected = [cell for number in shard_numbers for cell in select_shard(cells, f"{number}/3")]
    assert sorted(selected) == cells


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("--vary scenario.demand_vph=900,lots", "should be a number"),
        ("--vary seed=1,2", "given twice"),
        ("--seeds 1 1", "seed 1' twice"),
        ("--evaluate-at training.decisions=1,2", "keys of scenario and agents"),
        ("--evaluate-at scenario.demand_vph=0", "scenario.demand_vph"),
        ("--evaluate-at agents.path_action=learn_path", "needs weights"),
        ("--shard 4/3", "--shard needs K/N"),
        ("--jobs 0", "invalid positive value"),
        ("--backend carla", "needs a server"),
        ("--carla a.invalid:1", "no cell would use --carla"),
        ("--seeds " + " ".join(map(str, range(10_001))), "the limit is 10,000"),
    ],
    ids=lambda text: text[:20],
)
def test_invalid_options_are_rejected_before_any_file_is_written(
    options, expected_message, tmp_path, capsys
):
    assert cli.main(["sweep", "--profiles", FLAGSHIP, f"--out={tmp_path}", *options.split()]) == 2
    assert expected_message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
