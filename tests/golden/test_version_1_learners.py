"""The settings and the learner state that the first release stored are migrated."""

import numpy as np
import pytest

from opencda_marl.analysis.sources import read_results
from opencda_marl.config.loader import load_profile
from opencda_marl.learners.factory import build_learner
from opencda_marl.runs.learner_checkpoints import restore_learner_checkpoint
from tests.golden.write_archive import LEARNER_RUNS, PCMAPPO
from tests.opencda_marl.sweeps.support import list_statuses
from tests.stored_runs import edit_json, extract_archive, load_json, open_checkpoint, run_cli


@pytest.fixture
def archive_directory(tmp_path):
    return extract_archive("version_1_learners", tmp_path)


@pytest.mark.parametrize("algorithm", ["mappo", "masac", "matd3"])
def test_stored_run_has_a_local_critic_and_a_new_profile_a_centralised_one(
    algorithm, archive_directory
):
    stored_file = archive_directory / algorithm / "profile.yaml"
    user_file = archive_directory / "mine.yaml"

    def load_critic_input(file):
        return load_profile(file).MARL.learner_settings.critic_input

    assert load_critic_input(stored_file) == "local"
    user_file.write_text(f"extends: {algorithm}/profile.yaml")
    assert load_critic_input(user_file) == "local"
    user_file.write_text(f"MARL.algorithm: {algorithm}")
    assert load_critic_input(user_file) == "centralised"


@pytest.mark.parametrize("name", LEARNER_RUNS)
def test_weights_and_optimiser_state_are_restored(name, archive_directory, caplog):
    learner = build_learner(load_profile(archive_directory / name / "profile.yaml"))
    checkpoint = open_checkpoint(archive_directory / name)
    restore_learner_checkpoint(checkpoint, learner)
    assert ("can select other actions" in caplog.text) == (name == "team_dqn")

    stored_weights = checkpoint.read_arrays("model/policy.")
    for key, tensor in learner.policy.state_dict().items():
        np.testing.assert_array_equal(tensor, stored_weights[key])

    # The stored moments, in order, must contain those of the parameters that were not resized.
    stored_state = checkpoint.read_arrays("optimiser/")
    stored_moments = (stored_state[f"{index}.exp_avg"] for index in range(len(stored_state) // 3))
    stored_weights = checkpoint.read_arrays("model/")
    for key, parameter in learner.named_parameters():
        if not parameter.requires_grad:
            continue
        state = learner.optimiser.state[parameter]
        assert (state["step"] > 0) == (key in stored_weights), key
        if key in stored_weights and stored_weights[key].shape == parameter.shape:
            assert any(np.array_equal(state["exp_avg"], moment) for moment in stored_moments), key


def test_replayed_outcomes_have_the_reward_of_one_vehicle(version_1_directory):
    run_directory = version_1_directory / "interrupted"  # PCMASAC, under `team_mean`.
    learner = build_learner(load_profile(run_directory / "profile.yaml"))
    restore_learner_checkpoint(open_checkpoint(run_directory), learner)
    state = learner.get_replay_state()
    is_terminal = (state["speed/discounts"][:, 0] == 0) & (state["speed/priorities"] > 0)
    returns = state["speed/returns"][is_terminal]
    assert not returns[:, 1].any()
    # The reward is 300 for an arrival and -400 for a collision, times `reward_scale`.
    # The tolerance covers changes of the team size within the n steps, and of its mean since the
    # transition was stored.
    assert len(returns) > 100
    assert returns[:, 0].abs().amax(dim=1).tolist() == pytest.approx([3.5] * len(returns), abs=1.3)


@pytest.mark.parametrize("name", ["mappo", "team_dqn", "team_sac_paths", "team_ppo_paths"])
def test_interrupted_run_resumes_and_completes_its_budget(name, archive_directory):
    run_directory = archive_directory / name
    stored_profile = (run_directory / "profile.yaml").read_bytes()
    assert run_cli("run", "--resume", "--out", run_directory) == 0
    assert (run_directory / "profile.yaml").read_bytes() == stored_profile
    assert load_json(run_directory / "run.json")["decisions"] >= 30_000
    assert load_json(run_directory / "evaluation/summary.json")["changed_settings"] == []
    assert open_checkpoint(run_directory).read_state()["format_version"] == 2


def test_resume_with_the_centralised_profile_names_the_setting(version_1_directory, capsys):
    run_directory = next(version_1_directory.glob("sweep/cells/marl*seed0*"))
    options = "--resume", "--out", run_directory, "--profile=marl/intersection/mappo"
    assert run_cli("run", *options) == 2
    assert "critic_input was 'local' and is now 'centralised'" in capsys.readouterr().err


def test_centralised_run_starts_from_a_stored_team_mean_run(archive_directory):
    options = [
        f"--profile={archive_directory / 'team_sac_paths/profile.yaml'}",
        f"--init-from={archive_directory / 'team_sac_paths'}",
        f"--out={archive_directory / 'new'}",
        "--set=MARL.masac.critic_input=centralised",
        "--set=MARL.reward_aggregation=per_agent",
        "--set=training.decisions=2000",
    ]
    assert run_cli("run", *options) == 0


def test_cells_that_differ_in_a_removed_key_stay_separate_methods(archive_directory, capsys):
    sweep_directory = archive_directory / "sweep"
    default_cell, changed_cell = sorted(
        sweep_directory.glob("cells/*"),
        key=lambda cell: "team_advantage_weight: 1" in (cell / "profile.yaml").read_text(),
    )
    assert run_cli("evaluate", changed_cell, "--set=scenario.demand_vph=1800") == 0
    changed_method = f"{PCMAPPO} MARL.pcmappo.team_advantage_weight=1"
    methods = [result.method for result in read_results([sweep_directory])]
    assert methods == [PCMAPPO, changed_method, changed_method]

    # Only the cell with the former default matches the stored settings without the key.
    profile_file = default_cell.rename(archive_directory / "moved") / "profile.yaml"
    arguments = sweep_directory, "--profiles", profile_file
    assert list_statuses(capsys, *arguments, settings={}) == ["pending"]
    profile_file.parent.rename(default_cell)
    arguments = sweep_directory, "--profiles", default_cell / "profile.yaml"
    assert list_statuses(capsys, *arguments, settings={}) == ["done"]


def test_newer_format_version_is_rejected(archive_directory, capsys):
    edit_json(archive_directory / "mappo/run.json", lambda run: run.update(format_version=3))
    assert run_cli("evaluate", archive_directory / "mappo") == 2
    assert "format version 3 and this release reads versions 1 to 2" in capsys.readouterr().err
