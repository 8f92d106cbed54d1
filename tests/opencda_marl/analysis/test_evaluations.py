"""Error messages for missing and invalid files of a stored evaluation."""

import pytest

from opencda_marl.analysis.sources import read_results
from opencda_marl.sweeps.results import write_results
from sim_bridge.errors import InputError
from tests.stored_runs import edit_json


def test_cell_without_manifest_is_readable_but_rejected_by_write_results(sweep_writer):
    (sweep_writer.add_cell("a", 0, 0.9) / "run.json").unlink()
    assert sweep_writer.list_methods_and_seeds() == [("a", 0)]
    with pytest.raises(InputError, match=r"001.run\.json is missing"):
        write_results(sweep_writer.directory)


@pytest.mark.parametrize("content", ["{}", "seed: [", None])
def test_invalid_or_missing_profile_error_names_evaluation(sweep_writer, content):
    file = sweep_writer.add_cell("a", 0, 0.9) / "evaluation/profile.yaml"
    if content is None:
        file.unlink()
    else:
        file.write_text(content)
    with pytest.raises(InputError, match=r"001.evaluation"):
        read_results([sweep_writer.directory])


@pytest.mark.parametrize(
    ("edit", "key"),
    [
        (lambda summary: summary.pop("overall"), "overall"),
        (lambda summary: summary.update(seed="0"), "seed"),
        (lambda summary: summary["overall"].update(success_rate="90 %"), "overall.success_rate"),
    ],
)
def test_invalid_summary_error_names_field(sweep_writer, edit, key):
    edit_json(sweep_writer.add_cell("a", 0, 0.9) / "evaluation/summary.json", edit)
    with pytest.raises(InputError, match=rf"summary\.json is damaged: {key}: "):
        read_results([sweep_writer.directory])


@pytest.mark.parametrize("line", ["[]", '{"episode": 2}'])
def test_invalid_episode_error_names_line(sweep_writer, line):
    with (sweep_writer.add_cell("a", 0, 0.9) / "evaluation/episodes.jsonl").open("a") as file:
        file.write(line)
    with pytest.raises(InputError, match=r"episodes\.jsonl, line 3 is damaged"):
        write_results(sweep_writer.directory)
