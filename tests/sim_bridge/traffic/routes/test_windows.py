"""Tests of how route files are split into windows and assigned to streams."""

import pytest

from sim_bridge.errors import InputError
from sim_bridge.traffic.schedule import Stream


def list_fingerprints(demand, stream):
    return [schedule.compute_fingerprint() for schedule in demand.get_fixed_schedules(stream)]


def test_streams_partition_windows_for_every_seed(load_route_demand):
    # Window n has n + 1 vehicles, so its length identifies it.
    flows = (
        f'<flow id="f{n}" from="in0" to="out2" begin="{120 * n}" end="{120 * n + 99}" '
        f'number="{n + 1}"/>'
        for n in range(20)
    )
    demand = load_route_demand("".join(flows))
    lengths = {
        stream: {
            len(demand.generate_schedule(seed, stream, number))
            for seed in range(3)
            for number in range(12)
        }
        for stream in Stream
    }
    assert [len(lengths[stream]) for stream in Stream] == [12, 4, 4]
    assert set.union(*lengths.values()) == set(range(1, 21))
    # Evaluation windows come from both the start and the end of the file.
    assert min(lengths[Stream.EVALUATION]) < 5
    assert max(lengths[Stream.EVALUATION]) > 15


def test_identical_windows_are_deduplicated(build_manager, route_file):
    flow = '<flow id="f" from="in0" to="out2" begin="0" end="7260" period="10"/>'
    route_file.write_text(f"<routes>{flow}</routes>")
    manager = build_manager({"scenario.routes": str(route_file)})
    assert manager.resolve_episode_count(Stream.EVALUATION, 50, 5000) == 1
    assert len(manager.generate_episode(Stream.EVALUATION, 0).vehicles) == 12


def test_vehicles_of_repeated_windows_are_reported_as_ignored(load_route_demand):
    flow = '<flow id="{0}" from="{0}" to="{1}" begin="0" end="3600" vehsPerHour="300"/>'
    demand = load_route_demand(flow.format("in0", "out2") + flow.format("in1", "out3"))
    description = demand.format_description()
    assert description.startswith("600 vehicles cross the junction; 20 vehicles in 1 training")
    assert demand.ignored == ["580 vehicle(s) in windows of 120 s that repeat an earlier window"]
    assert demand.shares_evaluation_vehicles


def test_random_flows_are_sampled_separately_per_stream(load_route_demand):
    demand = load_route_demand('<flow id="f" from="in0" to="out2" end="230" probability="0.3"/>')
    fingerprints = [value for stream in Stream for value in list_fingerprints(demand, stream)]
    assert len(fingerprints) == len(set(fingerprints)) == 3 * 2
    assert not demand.shares_evaluation_vehicles


def test_single_window_shares_fixed_vehicles_and_resamples_random_flows(load_route_demand):
    demand = load_route_demand("""
        <trip id="t" depart="0" from="in0" to="out2"/>
        <flow id="f" from="in1" to="out3" end="100" period="exp(0.3)"/>""")
    assert len({tuple(list_fingerprints(demand, stream)) for stream in Stream}) == 3
    assert demand.shares_evaluation_vehicles


def test_windows_differing_only_in_driver_types_stay_in_one_stream(load_route_demand):
    demand = load_route_demand("""
        <vType id="t0" tau="1"/><vType id="t1" tau="2"/>
        <flow id="f0" type="t0" from="in0" to="out2" begin="0" number="2" period="9"/>
        <flow id="f1" type="t1" from="in0" to="out2" begin="120" number="2" period="9"/>""")
    schedules = demand.get_fixed_schedules(Stream.TRAINING)
    assert [schedule.driver_types for schedule in schedules] == [(1, 1), (2, 2)]
    attributes = [driver_type.attributes for driver_type in demand.driver_types]
    assert attributes == [(("tau", "1"),), (("tau", "2"),)]


@pytest.mark.parametrize(
    ("routes_xml", "expected"),
    [
        ('<flow id="f" from="in0" to="out1" end="60" period="0.01"/>', "limit is 50,000 veh/h"),
        ("", "no vehicle crosses"),
    ],
)
def test_empty_or_excessive_demand_is_rejected(load_route_demand, routes_xml, expected):
    with pytest.raises(InputError, match=rf"demand\.rou\.xml.*{expected}"):
        load_route_demand(routes_xml)
