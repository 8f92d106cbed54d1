"""A resume rejects, and an evaluation reports, settings that differ from the trained ones."""

import shutil

import pytest

from opencda_marl.config.loader import load_profile_dict
from opencda_marl.config.yaml_files import read_mapping
from opencda_marl.jobs.evaluate import evaluate_run
from opencda_marl.jobs.train import run_profile
from opencda_marl.runs.directory import RunDirectory
from opencda_marl.runs.trained_settings import UNKNOWN_EDIT_MESSAGE, compare_settings
from sim_bridge.errors import InputError
from tests.stored_runs import edit_json, load_json, read_tree, replace_text, run_cli
from tests.support import load_flagship

SEED_CHANGE = "seed was 0 and is now 5"


def edit_stored_seed(run_directory):
    replace_text(run_directory / "profile.yaml", "seed: 0", "seed: 5")


def remove_manifest_settings(run_directory):
    """Delete `settings` from `run.json`. The first release did not write that field."""
    edit_json(run_directory / "run.json", lambda manifest: manifest.pop("settings"))


@pytest.mark.parametrize("has_settings_field", [True, False])
def test_edited_profile_is_treated_as_override(pursuit_run, has_settings_field, capsys):
    if not has_settings_field:
        remove_manifest_settings(pursuit_run)
    expected = evaluate_run(pursuit_run, {"seed": 5})
    edit_stored_seed(pursuit_run)
    files_before = read_tree(pursuit_run)
    assert run_cli("run", "--resume", "--out", pursuit_run) == 2
    assert SEED_CHANGE in capsys.readouterr().err
    assert evaluate_run(pursuit_run) == expected
    assert expected["changed_settings"] == [SEED_CHANGE]
    assert expected == load_json(pursuit_run / "evaluations/best-2/summary.json")
    assert read_tree(pursuit_run).items() >= files_before.items()


def test_resume_with_original_profile_rejects_edited_file(pursuit_run, load_pursuit_profile):
    edit_stored_seed(pursuit_run)
    with pytest.raises(InputError, match=rf"edited profile\.yaml: {SEED_CHANGE}"):
        run_profile(load_pursuit_profile(), pursuit_run, resume=True)


def test_write_profile_does_not_record_edit_as_trained_settings(pursuit_run):
    edit_stored_seed(pursuit_run)
    RunDirectory(pursuit_run).write_profile(read_mapping(pursuit_run / "profile.yaml"))
    assert evaluate_run(pursuit_run)["changed_settings"] == [SEED_CHANGE]


def test_edit_is_detected_from_profile_hash_alone(pursuit_run):
    remove_manifest_settings(pursuit_run)
    shutil.rmtree(pursuit_run / "evaluation")
    edit_stored_seed(pursuit_run)
    assert evaluate_run(pursuit_run)["changed_settings"] == [UNKNOWN_EDIT_MESSAGE]
    assert not (pursuit_run / "evaluation").exists()
    assert run_cli("run", "--resume", "--out", pursuit_run) == 2


@pytest.mark.parametrize("source", ["profile_file", "command_line"])
def test_resume_rejects_larger_budget_and_suggests_init_from(version_1_directory, source, capsys):
    run_directory = version_1_directory / "sac"
    options = []
    if source == "profile_file":
        replace_text(run_directory / "profile.yaml", " decisions: 6000", " decisions: 9000")
    else:
        options = ["--set=training.decisions=9000"]
    files_before = read_tree(run_directory)
    assert run_cli("run", "--resume", "--out", run_directory, *options) == 2
    message = capsys.readouterr().err
    assert "training.decisions was 6000 and is now 9000" in message
    assert "--init-from" in message
    assert read_tree(run_directory) == files_before


def test_changed_algorithm_lists_settings_of_both_learners():
    old = load_flagship()
    new = load_profile_dict(old.to_dict(), {"MARL.algorithm": "pcmappo"})
    changes = {change.key: (change.old, change.new) for change in compare_settings(old, new)}
    assert changes["MARL.pcmasac.critic_mode"] == ("vector", "scalar")
    assert changes["MARL.pcmasac.batch_size"] == (old.MARL.learner_settings.batch_size, None)
    assert changes["MARL.pcmappo.clip_range"] == (None, 0.2)
    assert not any(key.endswith(".pref_mode") for key in changes)


def test_resume_accepts_moved_init_from_run_and_rejects_other_weights(
    pursuit_run, load_pursuit_profile, tmp_path
):
    child_run = tmp_path / "child"

    def resume_child_run(init_from, write_report):
        overrides = {"training.init_from": str(init_from), "evaluation.report": write_report}
        run_profile(load_pursuit_profile(overrides), child_run, resume=True)

    resume_child_run(pursuit_run, write_report=False)
    moved_run = pursuit_run.rename(tmp_path / "moved")
    resume_child_run(moved_run, write_report=True)
    assert evaluate_run(child_run, {"evaluation.report": False})["changed_settings"] == []
    assert (child_run / "report.html").is_file()
    with pytest.raises(InputError, match=r"changed since it began: training\.init_from"):
        resume_child_run(child_run, write_report=True)


def test_allow_moves_ignores_file_paths_in_scenario_mix():
    def load_mix(directory):
        junction = {"network": f"/{directory}/a.net.xml", "routes": f"/{directory}/a.rou.xml"}
        return load_flagship({"scenario.mix": [junction, "intersection"]})

    assert compare_settings(load_mix("old"), load_mix("new"), allow_moves=True) == []
    assert compare_settings(load_mix("old"), load_mix("new"))[0].key == "scenario.mix"
