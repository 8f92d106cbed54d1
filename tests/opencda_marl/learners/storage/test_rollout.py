from dataclasses import replace

import numpy as np

from opencda_marl.learners.storage.rollout import TERMINAL, merge_rollouts
from tests.opencda_marl.learners.toy_tasks import make_two_vehicle_rollout


def test_merge_offsets_row_indices_and_preserves_terminals():
    merged = merge_rollouts([make_two_vehicle_rollout(), make_two_vehicle_rollout()])
    assert merged.successor.tolist() == [2, 3, 4, 5, TERMINAL, 8, 9, 10, 11, TERMINAL]
    expected_transitions = [2, 3, 4, TERMINAL, TERMINAL, 7, 8, 9, TERMINAL, TERMINAL]
    assert merged.find_next_transitions().tolist() == expected_transitions


def test_stationary_rows_are_those_with_unchanged_decisions_left():
    rollout = make_two_vehicle_rollout()
    rollout.observations.decisions_left[:] = [3, 30, 2, 30, 1, 30]
    assert rollout.find_stationary_rows().tolist() == [1, 3]


def test_pre_collision_rows_are_the_last_rows_of_the_collided_vehicle():
    rollout = make_two_vehicle_rollout()
    merged = merge_rollouts([rollout, replace(rollout, crashed=np.array([4]))])
    assert sorted(merged.find_pre_collision_rows(2)) == [8, 10]
    assert sorted(merged.find_pre_collision_rows(9)) == [6, 8, 10]
