import numpy as np
import pytest

from sim_bridge.errors import RunError
from sim_bridge.rewards import Happenings
from sim_bridge.rewards.model import RewardModel, split_team_rewards
from tests.standard_junction import SOUTHBOUND, make_braking_driver
from tests.support import make_vehicles, simulate_trips


def test_own_and_team_shares_sum_to_the_team_mean():
    rewards = np.array([[300.0, 0], [-6, -400], [-3, 0], [9, 0]])
    worlds = np.array([0, 0, 0, 2])
    own_shares, team_shares = split_team_rewards(rewards, worlds)
    assert own_shares + team_shares == pytest.approx(np.array([[97, -400 / 3]] * 3 + [[9, 0]]))
    assert own_shares == pytest.approx(np.array([[100, 0], [-2, -400 / 3], [-1, 0], [9, 0]]))


def test_non_finite_component_raises_an_error_with_its_name():
    model = RewardModel({"risk": lambda _: np.array([0, np.nan])}, {"risk": 1}, {"all": ["risk"]})
    events = Happenings(make_vehicles((0, 0, 0), (0, 0, 0)), None, None, None)
    with pytest.raises(RunError, match="'risk' returned NaN"):
        model.predict_rewards(events)


def test_time_loss_is_zero_at_full_throttle_and_sums_to_delay():
    overrides = {
        "MARL.reward_weights.time_loss": -1,
        "MARL.objectives.safety": ["collision", "time_loss"],
    }
    trips = (0.0, *SOUTHBOUND), (30.0, *SOUTHBOUND)
    record = simulate_trips(*trips, driver=make_braking_driver(2.0, 4.0), overrides=overrides)
    # Braking for 2 s loses 9 m/s, and 9^2 / (2 * 4.5) + 9^2 / (2 * 2.6) = 24.6 m at 13.89 m/s.
    assert record.component_returns[:, -1] == pytest.approx([-1.77, 0], abs=0.02)


def test_early_time_loss_fades_over_the_first_four_seconds():
    overrides = {
        "MARL.reward_weights.early_time_loss": -1,
        "MARL.objectives.safety": ["collision", "early_time_loss"],
    }
    returns = [
        simulate_trips(
            (0.0, *SOUTHBOUND),
            driver=make_braking_driver(start_s, start_s + 2),
            overrides=overrides,
        ).component_returns[0, -1]
        for start_s in (2.0, 4.0)
    ]
    # The five decisions cause 1, 3, 5, 7 and 9 parts of 1.77 s, with factors from 0.5 to 0.1.
    assert returns == pytest.approx([-1.77 * (0.5 + 1.2 + 1.5 + 1.4 + 0.9) / 25, 0], abs=0.01)
