"""The driver parameters of a route file reach SUMO, and apply only to the vehicles it drives."""

import libsumo
import numpy as np
import pytest

from sim_bridge.dynamics.driver_types import SpeedFactor
from sim_bridge.simulation.bridge import Bridge
from sim_bridge.traffic.schedule import Stream
from sim_bridge.vehicles import SIMULATOR, Status
from tests.support import enable_trajectories, open_flagship_simulation, run_bridge

CAR_FOLLOWING_MODELS = (
    *("Krauss", "KraussOrig1", "KraussPS", "PWagner2009", "BKerner", "IDM", "IDMM", "EIDM"),
    *("SmartSK", "Wiedemann", "W99", "Daniel1", "ACC", "CACC"),
)


def make_flow(type_attributes, index=0, vehicle_count=4):
    """Return the XML of a `vType` with `type_attributes`, and of a flow of that type."""
    return f"""<vType id="t{index}" {type_attributes}/>
        <flow id="f{index}" type="t{index}" from="in0" to="out2" departLane="0"
              begin="{8 * index}" number="{vehicle_count}" period="1.6"/>"""


def write_route_file(directory, flows_xml, controller="sumo"):
    """Write a route file, and return the overrides that run it with `controller`."""
    route_file = directory / "flows.rou.xml"
    route_file.write_text(f"<routes>{flows_xml}</routes>")
    return {
        "scenario.name": "single_lane",
        "scenario.routes": str(route_file),
        "agents.population": {controller: 1},
    }


def run_episode(overrides):
    """Return the record of one episode, and assert that every vehicle arrived."""
    with open_flagship_simulation(overrides) as simulation:
        episode = enable_trajectories(simulation.traffic.generate_episode(Stream.EVALUATION, 0))
        (record,) = run_bridge(Bridge(simulation.task, simulation.backend, [episode]))
    assert (record.outcome == Status.SUCCESS).all()
    return record


def test_sumo_receives_driver_parameters(tmp_path):
    attributes = 'tau="2.5" minGap="5" impatience="0.5" speedFactor="0.7" speedDev="0"'
    overrides = write_route_file(tmp_path, make_flow(attributes, vehicle_count=1))
    with open_flagship_simulation(overrides) as simulation:
        vehicles = simulation.traffic.generate_episode(Stream.EVALUATION, 0).vehicles
        assert vehicles["controller"].tolist() == [SIMULATOR]
        simulation.backend.reset(1)
        simulation.backend.add_vehicles(vehicles)
        assert libsumo.vehicle.getTau("0") == 2.5
        assert libsumo.vehicle.getMinGap("0") == 5
        assert libsumo.vehicle.getSpeedFactor("0") == 0.7
        assert libsumo.vehicle.getImperfection("0") == 0
        assert libsumo.vehicle.getLength("0") == 5
        assert libsumo.vehicletype.getImpatience(libsumo.vehicle.getTypeID("0")) == 0.5


def test_larger_tau_increases_headway_of_sumo_drivers(tmp_path):
    def measure_headway_s(attributes):
        record = run_episode(write_route_file(tmp_path, make_flow(attributes)))
        return np.diff(record.finished_s).min()

    assert measure_headway_s("") == pytest.approx(1.6, abs=0.2)
    # In steady following the headway is tau, plus the time to cover a length and a minGap.
    assert measure_headway_s('tau="2.5" minGap="5"') > 2.5


def test_commanded_vehicles_ignore_driver_parameters(tmp_path):
    attributes = 'carFollowModel="IDM" tau="2.5" minGap="5" sigma="1" speedFactor="0.5"'
    default_record = run_episode(write_route_file(tmp_path, make_flow(""), "vanilla"))
    custom_record = run_episode(write_route_file(tmp_path, make_flow(attributes), "vanilla"))
    np.testing.assert_array_equal(default_record.trajectory, custom_record.trajectory)


def test_every_supported_car_following_model_runs(tmp_path):
    flows = [
        make_flow(f'carFollowModel="{model}"', index, vehicle_count=1)
        for index, model in enumerate(CAR_FOLLOWING_MODELS)
    ]
    record = run_episode(write_route_file(tmp_path, "".join(flows)))
    trip_times_s = record.finished_s - record.scheduled_s
    time_by_model = dict(zip(CAR_FOLLOWING_MODELS, trip_times_s, strict=True))
    # IDM's acceleration decreases as it approaches its desired speed.
    assert time_by_model["IDM"] > time_by_model["Krauss"]


def test_speed_factors_follow_truncated_normal_distribution():
    distribution = SpeedFactor(1.0, 0.2, 1.0, 2.0)  # A half-normal, whose median is 0.6745 std.
    quantiles = [distribution.compute_quantile(probability) for probability in (0, 0.5)]
    assert quantiles == pytest.approx([1.0, 1 + 0.2 * 0.6745], abs=1e-4)
