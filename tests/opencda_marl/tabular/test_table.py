import numpy as np
import pytest

from opencda_marl.tabular.table import QTable, encode_observation


def test_nested_observations_encode_to_a_canonical_hashable_key():
    observation = {"b": np.array([[1, 2]]), "a": [np.int64(3), (0.5, "x")]}
    equivalent_observation = {"a": (3, [0.5, "x"]), "b": [[1, 2]]}
    assert encode_observation(observation) == (("a", (3, (0.5, "x"))), ("b", ((1, 2),)))
    assert hash(encode_observation(observation)) == hash(encode_observation(equivalent_observation))


def test_joint_action_is_the_row_major_index():
    assert QTable({"a": 5, "b": 5, "c": 5}).encode_joint_action([3, 0, 4]) == 3 * 25 + 4
    assert QTable({"a": 2, "b": 3}).encode_joint_action([1, 2]) == 5


def test_update_matches_worked_example():
    table = QTable({"a": 2, "b": 2})
    table.rows = {"state": np.array([0.0, 2, 0, 0]), "next": np.array([1.0, -3, 5, 4])}
    table.update_value("state", 1, reward=3.0, next_state="next", alpha=0.1, discount=0.9)
    assert table.rows["state"] == pytest.approx([0, 2 + 0.1 * (3 + 0.9 * 5 - 2), 0, 0])


def test_update_adds_a_row_for_the_state_but_not_for_the_next_state():
    table = QTable({"a": 2, "b": 2})
    table.update_value("state", 2, reward=-1.0, next_state="next", alpha=0.5, discount=0.9)
    assert table.rows["state"].tolist() == [0, 0, -0.5, 0]
    assert "next" not in table.rows


def test_marginals_and_action_rules_match_worked_example():
    table = QTable({"a": 2, "b": 3})
    table.rows["state"] = np.array([9.0, 0, 0, 2, 4, 6])
    marginals = table.compute_marginals(table.rows["state"])
    assert [marginal.tolist() for marginal in marginals] == [[3, 4], [5.5, 2, 3]]
    assert table.select_greedy_actions("state", "marginal") == [1, 0]
    assert table.select_greedy_actions("state", "joint_argmax") == [0, 0]


def test_marginals_are_means_over_the_other_agents_axes():
    q_values = np.random.default_rng(0).normal(size=(3, 4, 2))
    marginals = QTable({"a": 3, "b": 4, "c": 2}).compute_marginals(q_values.ravel())
    for marginal, other_axes in zip(marginals, [(1, 2), (0, 2), (0, 1)], strict=True):
        assert marginal == pytest.approx(q_values.mean(axis=other_axes))
