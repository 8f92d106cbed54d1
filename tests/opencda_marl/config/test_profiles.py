"""Loading and validation of profiles."""

import pytest

from opencda_marl.cli import main
from opencda_marl.config.loader import load_profile, parse_assignments
from opencda_marl.config.yaml_files import dump_yaml
from opencda_marl.learners.factory import build_problem
from sim_bridge.errors import InputError
from tests.support import FLAGSHIP, load_flagship

MARL_BLOCK = """\
MARL:
  algorithm: pcmasac
  reward_profile: cooperative_intersection_v1
  objective_mode: cooperative_pref_v1
  reward_mode: objective_vector
  state_dim: 11
  preference:
    profile: mild_asymmetric_split
    assignment: entry_direction
    injection: state_augmentation
    dim: 2
  pcmasac:
    pref_mode: internalpref
    critic_mode: vector
    pref_dim: 2
    pref_update_mode: shifted_pref_actor
    pref_shift_clip: 0.5
    pref_shift_mix: 0.5
    pref_shift_l2_coef: 0.1
    pref_sep_coef: 0.02
    pref_sep_margin: 0.25
"""


def test_marl_block_alone_is_a_valid_profile(write_file):
    profile = load_profile(write_file(MARL_BLOCK))
    problem = build_problem(profile)
    assert load_profile(write_file(MARL_BLOCK.replace("algorithm: pcmasac", "algorithm: pcmappo")))
    assert (profile.name, profile.scenario.demand_vph) == ("custom", 3600)
    assert (problem.state_dim, problem.value_dim, problem.team_mean) == (11, 2, True)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("pref_mode", "pref_mdoe", "key; the nearest valid key is MARL.pcmasac.pref_mode"),
        ("MARL:", "marl:", "marl: unknown key; the nearest valid key is MARL"),
        ("state_dim: 11", "pref_dim: 2", "the nearest valid key is MARL.pcmasac.pref_dim"),
        ("mix: 0.5", "mix: half", "pref_shift_mix: should be a number, not 'half'"),
        ("mix: 0.5", "mix: yes", "pref_shift_mix: should be a number, not True"),
        ("mix: 0.5", "mix: 0,5", "pref_shift_mix: should be a number, not '0,5'"),
        ("mix: 0.5", "mix: 1.5", "pref_shift_mix: should be less than or equal to 1, not 1.5"),
        ("coef: 0.1", "coef: .nan", "pref_shift_l2_coef: should be a finite number"),
        (
            "state_dim: 11",
            "state_dim: 9",
            "is 9, but the state has 11 entries: 9 features and 2 preference weights",
        ),
        ("    dim: 2", "    dim: 3", "MARL.preference.dim: is 3, but there are 2 objectives"),
        ("MARL:", "agents: {preference: {weights: [0.7, 0.7]}}\nMARL:", "off the simplex"),
        ("MARL:", "agents: {preference: {weights: [1.5, -0.5]}}\nMARL:", "off the simplex"),
        ("MARL:", "agents: {preference: {weights: [0.5, 0.3, 0.2]}}\nMARL:", "needs 2 weights"),
        ("mode: internalpref", "mode: internalpref_sep", "rejects pref_mode internalpref_sep"),
        ("  reward_mode: objective_vector\n", "", "needs MARL.reward_mode: objective_vector"),
        ("pref_dim: 2", "pref_shift_max_abs: 0.4", "are one setting"),
        ("algorithm: pcmasac", "algorithm: sac", "there is no learner 'sac'"),
        ("pref_dim: 2", "pref_shift_mix: 0.1", "line 18: the key 'pref_shift_mix' is given twice"),
        ("  state_dim", "\tstate_dim", "use spaces"),
        ("MARL:", "extends: custom.yaml\nMARL:", "`extends` is circular"),
        ("MARL:", f"extends: {FLAGSHIP[:-1]}\nMARL:", f"the nearest shipped profile is {FLAGSHIP}"),
        ("MARL:", "seed: &a [*a]\nMARL:", "with aliases expanded"),
        ("MARL:", f"seed: {'[' * 50}{']' * 50}\nMARL:", "levels deep"),
        (MARL_BLOCK, "", "is empty"),
    ],
    ids=lambda text: text[:20],
)
def test_invalid_profile_is_reported_before_the_run_starts(write_file, capsys, old, new, expected):
    file = write_file(MARL_BLOCK.replace(old, new))
    assert main(["run", "--profile", str(file), "--out", str(file.parent / "run")]) == 2
    output = capsys.readouterr()
    assert expected in output.err.splitlines()[0]
    assert output.err.startswith(f"error: {file}")
    assert not output.out
    assert not (file.parent / "run").exists()


def test_error_names_the_layer_that_sets_the_invalid_key(write_file):
    parent_file = write_file("training: {decisions: -5}", "base/parent.yaml")
    child_file = write_file("extends: base/parent.yaml\ntraining: {workers: 1}")
    with pytest.raises(InputError) as error:
        load_profile(child_file, {"scenario.demand": 5})
    assert str(error.value).splitlines() == [
        "the command line: scenario.demand: unknown key; "
        "the nearest valid key is scenario.demand_vph",
        f"{parent_file}: training.decisions: should be greater than or equal to 1, not -5",
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_encodings_and_line_endings_are_accepted(write_file, encoding):
    expected = load_profile(write_file(MARL_BLOCK))
    assert load_profile(write_file(MARL_BLOCK.replace("\n", "\r\n").encode(encoding))) == expected


def test_leading_zeros_and_exponents_parse_as_decimal_numbers(write_file):
    text = "seed: 010\ntraining: {decisions: 2e6}\nMARL: {pcmasac: {learning_rate: 1e-3}}"
    profile = load_profile(write_file(text))
    assert (profile.seed, profile.training.decisions) == (10, 2_000_000)
    assert profile.MARL.learner_settings.learning_rate == 0.001


def test_shift_limit_synonym_overrides_the_lower_layer(write_file):
    profile = load_profile(write_file(MARL_BLOCK), {"MARL.pcmasac.pref_shift_max_abs": 0.2})
    assert profile.MARL.learner_settings.shift_limit == 0.2


@pytest.mark.parametrize("name", ["3e-4", "010", "089", "no", "2027-01-02", "1:30"])
def test_name_that_resembles_another_yaml_type_round_trips(write_file, name):
    profile = load_flagship({"name": name})
    assert load_profile(write_file(dump_yaml(profile.to_dict()))) == profile


def test_assignments_override_reward_weights_and_objectives():
    assignments = ["MARL.reward_weights.collision=-800", "MARL.objectives.safety=null"]
    assignments += ["MARL.objectives.caution=[collision]"]
    marl = load_flagship(parse_assignments(assignments)).MARL
    assert marl.component_weights["collision"] == -800
    assert list(marl.objective_groups) == ["efficiency", "caution"]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"MARL.gama": 0.9}, "the nearest valid key is MARL.pcmasac.gamma"),
        ({"MARL.gamma": 0.9}, "the nearest valid key is MARL.pcmasac.gamma"),
        ({"MARL.algorithm": "dqn", "agents.path_action": "learn_path"}, "dqn cannot learn paths"),
        ({"MARL.algorithm": "pcmatd3", "agents.path_action": "learn_path"}, "cannot learn paths"),
        ({"MARL.pcmatd3.pref_mode": "internalpref"}, "should be 'direct'"),
        ({"MARL.algorithm": "vanilla"}, "set agents.population"),
        ({"agents.population.sumo": 0.5}, "must sum to 1"),
        ({"agents.population": {"human": 1}}, "unknown driver"),
        ({"MARL.reward_weights.colision": -1}, "no reward component 'colision'"),
        ({"MARL.objectives.efficiency": ["success"]}, "belongs to no objective"),
        ({"MARL.objectives.=SUM(A1)": ["success"]}, "only letters, digits"),
        ({"plugins": ["absent.py"]}, "does not exist"),
    ],
)
def test_invalid_overrides_are_rejected(overrides, expected):
    with pytest.raises(InputError, match=expected):
        load_flagship(overrides)


@pytest.mark.parametrize(
    ("marl", "value_dim", "team_mean"),
    [
        ({"pcmasac": {"critic_mode": "scalar"}}, 1, True),
        ({"reward_aggregation": "per_agent"}, 2, False),
        ({"algorithm": "masac"}, 1, False),
        ({"objective_mode": "competitive_ordering_v1"}, 2, True),
    ],
)
def test_marl_settings_determine_value_dim_and_team_mean(marl, value_dim, team_mean):
    problem = build_problem(load_flagship({"MARL": marl}))
    assert (problem.value_dim, problem.team_mean) == (value_dim, team_mean)
