"""The correction of an episode's record for a contact that is reported after both trips end."""

import pytest

from sim_bridge.vehicles import Status
from tests.standard_junction import SOUTHBOUND, make_braking_driver
from tests.support import get_carla_overrides, open_flagship_simulation, run_trips


@pytest.mark.parametrize("backend_name", ["carla", "cosim"])
def test_contact_reported_after_both_arrivals_is_a_collision(stand_in, backend_name):
    trips = (0.0, *SOUTHBOUND), (1.6, *SOUTHBOUND)
    # The follower hits the braking leader, after which both accelerate again.
    driver = make_braking_driver(start_s=10, end_s=12.4)
    overrides = get_carla_overrides(stand_in.address, backend_name)
    with open_flagship_simulation(overrides) as simulation:
        immediate = run_trips(simulation, *trips, driver=driver)
        stand_in.set_faults(collision_delay=180)
        delayed = run_trips(simulation, *trips, driver=driver)
    # Both vehicles reached the end of their path before the delayed event was delivered.
    contact_s = immediate.finished_s[0]
    assert contact_s + 2 < delayed.trajectory[:, 0].max() < contact_s + 9
    assert delayed.outcome.tolist() == immediate.outcome.tolist() == [Status.COLLISION] * 2
    assert delayed.finished_s.tolist() == immediate.finished_s.tolist()
    assert delayed.events["late_collisions"] == 2
    component_names = simulation.task.rewards.component_names
    columns = [component_names.index("success"), component_names.index("collision")]
    assert delayed.component_returns[:, columns].tolist() == [[0, -400]] * 2
