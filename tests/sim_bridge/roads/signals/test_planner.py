"""Signal plans: their stages as SUMO runs them, Webster's timing, and the settings."""

from itertools import combinations, product

import libsumo
import numpy as np
import pytest
import shapely

from opencda_marl.config.loader import load_profile_dict
from sim_bridge.errors import InputError
from sim_bridge.traffic.schedule import Stream
from tests.networks import NETWORK_BUILDERS, build_network_overrides, build_star
from tests.signal_plans import CONTROLS, load_plan, load_signalised_roads
from tests.support import load_flagship, open_flagship_simulation

RECORDING_HEADER = "format_version,episode,depart_s,entry,exit,entry_lane,exit_lane,arrivals_s\n"
VERSION_1_SIGNAL = {
    "layout": "opposites",
    "green_s": 7,
    "min_green_s": 5,
    "max_green_s": 8,
    "yellow_s": 4,
    "all_red_s": 0,
}


def get_greens_s(plan):
    return [max_green_s for _, max_green_s in plan.green_ranges_s]


def get_stage_names(plan):
    return [{plan.groups[group].name for group in stage} for stage in plan.stages]


def read_sumo_signal(overrides):
    """Return the phases that SUMO has loaded, and each link's entry edge and centre line."""
    with open_flagship_simulation(overrides) as simulation:
        simulation.backend.reset(1)
        (signal_id,) = libsumo.trafficlight.getIDList()
        (programme,) = libsumo.trafficlight.getAllProgramLogics(signal_id)
        links = []
        for ((entry_lane, _, lane),) in libsumo.trafficlight.getControlledLinks(signal_id):
            points = []
            while lane:  # A turn may consist of several internal lanes.
                points += libsumo.lane.getShape(lane)
                lane = libsumo.lane.getLinks(lane)[0][4]
            links.append((libsumo.lane.getEdgeID(entry_lane), shapely.LineString(points)))
        return [(phase.duration, phase.state) for phase in programme.phases], links


def find_conflicting_greens(overrides):
    """Return the states in which links of two arms, less than a car's width apart, are not red."""
    phases, links = read_sumo_signal(overrides)
    for index in range(len(links)):
        assert any(state[index] in "Gg" for _, state in phases)
    return [
        state
        for (_, state), (first, second) in product(phases, combinations(range(len(links)), 2))
        if "r" not in (state[first], state[second])
        and links[first][0] != links[second][0]
        and links[first][1].distance(links[second][1]) < 1.9
    ]


@pytest.mark.parametrize(
    ("control", "name"),
    [
        *product(CONTROLS, ["intersection"]),
        *product(["max_pressure_signal"], ["t_junction", "single_lane", "rush_hour"]),
    ],
)
def test_no_phase_has_conflicting_or_permissive_greens(control, name):
    overrides = {"scenario.control": control, "scenario.name": name}
    assert find_conflicting_greens(overrides) == []
    assert not any("g" in state for _, state in read_sumo_signal(overrides)[0])


def test_permissive_plan_has_conflicting_greens():
    overrides = {"scenario.control": "fixed_signal", "scenario.signal.left_turns": "permissive"}
    assert find_conflicting_greens(overrides)


@pytest.mark.parametrize("name", [name for name in NETWORK_BUILDERS if "roundabout" not in name])
def test_imported_network_has_no_conflicting_greens(name, tmp_path):
    overrides = build_network_overrides(name, tmp_path)
    assert find_conflicting_greens(overrides | {"scenario.control": "max_pressure_signal"}) == []


def test_left_hand_traffic_reserves_a_lane_for_the_right_turn(tmp_path):
    options = "--lefthand", "--no-turnarounds"
    file = build_star(tmp_path / "left.net.xml", *options, edge_attributes='numLanes="3"')
    plan = load_plan({"scenario.network": str(file), "scenario.signal.layout": "opposites"})
    assert {"north right", "north left/straight"} <= {group.name for group in plan.groups}


def test_webster_cycle_and_splits_match_the_formula():
    """The critical flows are 675 / 2 and 225 veh/h per lane, on each of two roads.

    The intergreens add up to L = 15 s. With a headway of 1.82 s, Y = 1125 * 1.82 / 3600 = 0.569,
    and C = (1.5 L + 5) / (1 - Y) = 64 s. Its 49 s of green are split 3 : 2 : 3 : 2.
    """
    plan = load_plan({"scenario.signal.max_cycle_s": 120})
    assert get_stage_names(plan)[:2] == [
        {"north straight/right", "south straight/right"},
        {"north left", "south left"},
    ]
    assert round(sum(map(sum, plan.intergreens.values()))) == 15
    assert get_greens_s(plan) == [15, 10, 15, 10]
    # Y = 0.379 gives C = 44 s, with 29 s of green.
    plan = load_plan({"scenario.signal.max_cycle_s": 120, "scenario.demand_vph": 2400})
    assert get_greens_s(plan) == [9, 6, 9, 6]


def test_cycle_is_limited_by_the_timeout_unless_the_demand_needs_more():
    def compute_cycle_s(demand_vph, timeout_s=60):
        plan = load_plan({"scenario.demand_vph": demand_vph, "scenario.time.timeout_s": timeout_s})
        return sum(get_greens_s(plan)) + sum(map(sum, plan.intergreens.values()))

    assert compute_cycle_s(3600) < 45 < 58 < compute_cycle_s(7200) < 62
    assert compute_cycle_s(7200, timeout_s=300) == pytest.approx(120, abs=2)


def test_green_follows_the_flows_of_a_recording_and_of_a_count_sheet(tmp_path):
    recording_file, count_file = tmp_path / "recording.csv", tmp_path / "counts.csv"
    rows = [f"1,0,{2 * index},east,west,0,0,120\n" for index in range(40)]
    recording_file.write_text(RECORDING_HEADER + "".join(rows))
    count_file.write_text("WBT,NBT\n1200,10\n")
    for key, file in (("scenario.replay", recording_file), ("scenario.routes", count_file)):
        plan = load_plan({key: str(file)})
        greens_s = get_greens_s(plan)
        names = get_stage_names(plan)[int(np.argmax(greens_s))]
        assert any(name.startswith("east") and "straight" in name for name in names)
        assert sorted(greens_s)[-2] == 5 < max(greens_s)


def test_explicit_settings_override_the_computed_plan():
    signal = {"layout": "incoming", "green_s": 11, "yellow_s": 5, "all_red_s": 2}
    phases, _ = read_sumo_signal({"scenario.control": "fixed_signal", "scenario.signal": signal})
    assert [duration_s for duration_s, _ in phases] == [11] * 4 + [5, 2] * 4
    plan = load_plan({"scenario.signal": {"min_green_s": 6, "max_green_s": 9}}, "actuated_signal")
    assert plan.green_ranges_s == [(6, 9)] * 4


def test_network_programme_takes_precedence_unless_disabled(tmp_path):
    file = build_star(tmp_path / "a.net.xml", centre_attributes='type="traffic_light"')
    overrides = {"scenario.network": str(file)}
    assert load_plan(overrides) is None
    assert load_plan(overrides | {"scenario.signal.use_network_programme": False})


@pytest.mark.parametrize("name", ["intersection", "t_junction"])
def test_signal_changes_neither_the_vehicles_nor_the_free_flow_times(name):
    def generate_traffic(control):
        overrides = {"scenario.name": name, "scenario.control": control}
        with open_flagship_simulation(overrides) as (task, traffic, _):
            episode = traffic.generate_episode(Stream.EVALUATION, 0)
            return episode.schedule.to_trips(), episode.vehicles.tolist(), [*task.roads.free_flow_s]

    assert generate_traffic("fixed_signal") == generate_traffic("priority")


def test_roundabout_is_refused_and_keeps_its_right_of_way_in_a_mix():
    with pytest.raises(InputError, match="roundabout is a roundabout"):
        load_plan({"scenario.name": "roundabout"})
    roundabout, t_junction = load_signalised_roads(
        {"scenario.mix": ["roundabout", "t_junction"]}
    ).layouts
    assert roundabout.signal_plan is None
    assert "keeps its right of way" in roundabout.ignored[0]
    assert t_junction.signal_plan


def test_max_pressure_with_permissive_left_turns_is_refused():
    with pytest.raises(InputError, match=r"needs signal\.left_turns: protected"):
        load_plan({"scenario.signal.left_turns": "permissive"}, "max_pressure_signal")


def test_version_1_signal_keeps_its_plan():
    overrides = {"scenario.control": "fixed_signal", "scenario.signal": VERSION_1_SIGNAL}
    phases, _ = read_sumo_signal(overrides)
    assert [duration_s for duration_s, _ in phases] == [7, 4, 7, 4]
    assert "g" in phases[0][1]
    profile = load_flagship(overrides)
    assert load_profile_dict(profile.to_stored_dict()).scenario == profile.scenario


def test_version_1_run_without_a_signal_gets_the_computed_plan():
    profile = load_flagship({"scenario.signal": VERSION_1_SIGNAL})
    assert profile.scenario == load_flagship().scenario
    changed = load_profile_dict(profile.to_dict(), {"scenario.control": "fixed_signal"})
    assert changed.scenario.has_protected_signal
