import numpy as np
import pytest

from opencda_marl.api.observations import OBSERVATIONS
from opencda_marl.config.loader import load_profile
from opencda_marl.rollout.deadlock_exploration import DeadlockExploration
from sim_bridge.errors import InputError
from tests.opencda_marl.learners.toy_tasks import make_observations

# Columns of the standard state.
SPEED, BRAKING_MARGIN, TIME_TO_GAP = 0, 5, 8


def test_override_starts_at_low_speed_and_lasts_while_path_is_clear():
    exploration = DeadlockExploration(rate=1.0)

    def override_zero_actions(observation):
        return exploration.override_actions(observation, np.zeros(len(observation.ids))).tolist()

    observation = make_observations(np.random.default_rng(0), 4)
    observation.state[:, [SPEED, BRAKING_MARGIN, TIME_TO_GAP]] = [
        (-2, 1, 0),  # Stationary, with a clear path.
        (0, 1, 0),  # Fast.
        (-2, -1, 0),  # Close behind a leader.
        (-2, 1, 0.5),  # Waiting for a gap.
    ]
    assert override_zero_actions(observation) == [1, 0, 0, 0]

    # The override follows the vehicle's id, and lasts 12 decisions even at a higher speed.
    observation.state[0, SPEED] = 0
    reordered = observation.select_rows(np.array([1, 0]))
    assert [override_zero_actions(reordered) for _ in range(12)] == [[0, 1]] * 11 + [[0, 0]]

    # A new override ends as soon as the vehicle has to wait for a gap.
    observation.state[0, SPEED] = -2
    assert override_zero_actions(observation) == [1, 0, 0, 0]
    observation.state[0, TIME_TO_GAP] = 0.1
    assert override_zero_actions(observation) == [0, 0, 0, 0]


def test_nudge_rate_requires_standard_observation(monkeypatch):
    monkeypatch.setitem(OBSERVATIONS, "custom", OBSERVATIONS["standard"])
    with pytest.raises(InputError, match=r"nudge_rate: .*standard"):
        load_profile("pcma/intersection/pcmasac_front", {"MARL.observation": "custom"})
