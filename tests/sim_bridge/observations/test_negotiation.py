"""The negotiation observation, against values computed from the zone's bounds."""

import numpy as np
import pytest

from sim_bridge.component import Clock
from sim_bridge.features import NEGOTIATION_CONTEXT_FEATURES, NEGOTIATION_STATE_FEATURES
from sim_bridge.observations import observe
from sim_bridge.observations.negotiation import NegotiationObservationModel
from tests.standard_junction import SPEED_LIMIT_MPS, get_crossing_paths
from tests.support import make_vehicles


@pytest.fixture
def vehicles(roads):
    """A westbound vehicle, its follower, and a southbound one that entered at step 8."""
    southbound, westbound = get_crossing_paths(roads)
    positions = (westbound, 40), (westbound, 5), (southbound, 28)
    vehicles = make_vehicles(*[(*position, SPEED_LIMIT_MPS) for position in positions])
    vehicles["entered_step"] = 0, 4, 8
    return vehicles


def observe_at_step(vehicles, roads, step):
    clock = Clock(0.1, 1)
    clock.steps[0] = step
    return NegotiationObservationModel(roads, clock, None).observe(vehicles, 4)


def invert_softsign(value, scale):
    return scale * value / (2 - abs(value))


def test_first_columns_are_the_standard_observation(vehicles, roads):
    arrays = observe_at_step(vehicles, roads, 8)
    state, context, lengths = observe(vehicles, roads, 4)
    assert np.array_equal(arrays.state[:, : state.shape[1]], state)
    assert np.array_equal(arrays.context[:, :, : context.shape[2]], context)
    assert np.array_equal(arrays.lengths, lengths)


def test_entering_vehicle_observes_the_effect_of_a_request_on_the_pair(vehicles, roads):
    arrays = observe_at_step(vehicles, roads, 8)
    assert arrays.state[:, NEGOTIATION_STATE_FEATURES.index("is_entering")].tolist() == [0, 0, 1]
    slot = arrays.neighbour_rows[2].tolist().index(0)
    features = dict(zip(NEGOTIATION_CONTEXT_FEATURES, arrays.context[2, slot], strict=True))
    # The zone spans 93.8 to 100.5 m southbound, and 104.3 to 111 m westbound.
    expected_gain_s = ((111 - 40) - (93.8 - 28)) / SPEED_LIMIT_MPS
    expected_loss_s = ((100.5 - 28) - (104.3 - 40)) / SPEED_LIMIT_MPS
    assert invert_softsign(features["time_gained"], 2) == pytest.approx(expected_gain_s, abs=0.1)
    assert invert_softsign(features["other_time_lost"], 2) == pytest.approx(
        expected_loss_s, abs=0.1
    )
    assert invert_softsign(features["other_follower_count"], 1) == 1
    assert not vehicles["head_start_steps"].any()


def test_request_features_are_zero_after_the_first_decision(vehicles, roads):
    context = observe_at_step(vehicles, roads, 12).context
    assert not context[:, :, NEGOTIATION_CONTEXT_FEATURES.index("time_gained") :].any()


def test_following_margin_is_the_spare_time_behind_the_leader(vehicles, roads):
    state = observe_at_step(vehicles, roads, 8).state
    margin = state[1, NEGOTIATION_STATE_FEATURES.index("following_margin")]
    # Of its 35 m spacing, the follower needs a 4.8 m body and a 2 m gap.
    expected_s = (35 - 4.8 - 2) / SPEED_LIMIT_MPS
    assert invert_softsign(margin, 0.3) == pytest.approx(expected_s, abs=0.06)
