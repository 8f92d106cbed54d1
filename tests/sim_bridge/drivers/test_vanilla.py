from sim_bridge.vehicles import Status
from tests.standard_junction import COLLIDING_TRIPS
from tests.support import simulate_trips

ALL_VANILLA = {"agents.population": {"vanilla": 1}}


def test_vanilla_ignores_crossing_traffic():
    record = simulate_trips(*COLLIDING_TRIPS, overrides=ALL_VANILLA)
    assert record.outcome.tolist() == [Status.COLLISION] * 2


def test_vanilla_brakes_for_its_leader():
    # The leader brakes for its right turn, so a follower at full throttle collides with it.
    trips = (0.0, "north", "west", 0, 0), (0.8, "north", "south", 0, 0)
    assert simulate_trips(*trips).outcome.tolist() == [Status.COLLISION] * 2
    record = simulate_trips(*trips, overrides=ALL_VANILLA)
    assert record.outcome.tolist() == [Status.SUCCESS] * 2
    assert record.delay_s[0] == 0 < record.delay_s[1]
