"""Exploration that resolves deadlocks, for off-policy learners.

In a deadlock, two vehicles each wait for the other. A single random action moves neither far enough
to discover the reward for proceeding. A slow vehicle whose path is clear is therefore selected at
random, and its action is overridden with maximum acceleration for several consecutive decisions.
"""

import numpy as np
import torch

from sim_bridge.arrays import Floats, Ints
from sim_bridge.features import STATE_FEATURES
from sim_bridge.types import Observation

_SPEED_COLUMN = STATE_FEATURES.index("speed")
_BRAKING_MARGIN_COLUMN = STATE_FEATURES.index("braking_margin")
_TIME_TO_GAP_COLUMN = STATE_FEATURES.index("time_to_gap")
# Both thresholds are in the scale of the standard observation.
_MAX_START_SPEED = -1.0  # 5 m/s.
_MIN_BRAKING_MARGIN = -0.3  # 4.3 m.
_OVERRIDE_DECISION_COUNT = 12


class DeadlockExploration:
    """Requires the standard observation.

    `rate` is the probability, per decision, that an override starts for a slow vehicle.
    """

    def __init__(self, rate: float) -> None:
        self._rate = rate
        self._decision_count = 0
        # The vehicles with an active override, and the decision count at which each override ends.
        self._overridden_ids: Ints = np.zeros(0, dtype=np.int64)
        self._end_decisions: Ints = np.zeros(0, dtype=np.int64)

    def override_actions(self, observation: Observation, actions: Floats) -> Floats:
        """Return `actions` (n,) with 1 for each overridden vehicle. Call it once per decision."""
        self._decision_count += 1
        state = observation.state
        # For each row, the end of its vehicle's override, or 0 if it has none.
        end_decisions = (observation.ids[:, None] == self._overridden_ids) @ self._end_decisions
        is_sampled = torch.rand(len(actions)).numpy() < self._rate
        is_slow = state[:, _SPEED_COLUMN] < _MAX_START_SPEED
        is_starting = (end_decisions == 0) & is_sampled & is_slow
        end_decisions[is_starting] = self._decision_count + _OVERRIDE_DECISION_COUNT

        has_gap = state[:, _TIME_TO_GAP_COLUMN] == 0
        can_brake = state[:, _BRAKING_MARGIN_COLUMN] > _MIN_BRAKING_MARGIN
        is_overridden = has_gap & can_brake & (end_decisions > self._decision_count)
        self._overridden_ids = observation.ids[is_overridden]
        self._end_decisions = end_decisions[is_overridden]
        return np.where(is_overridden, np.float32(1), actions)
