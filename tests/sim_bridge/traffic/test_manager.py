"""Tests of `TrafficManager`: seeding, controller shares and demand thinning."""

import numpy as np
import pytest

from opencda_marl.rollout.assembly import build_traffic
from sim_bridge.errors import InputError
from sim_bridge.traffic.schedule import Stream
from tests.support import load_flagship


def generate_arrivals(roads, overrides=None, stream=Stream.TRAINING, number=0):
    """Return the departure times and the paths of one episode, as a hashable value."""
    episode = build_traffic(load_flagship(overrides), roads).generate_episode(stream, number)
    return tuple(episode.schedule.depart_s), tuple(episode.vehicles["path"])


def test_schedule_depends_only_on_seed_stream_and_number(roads):
    baseline = generate_arrivals(roads)
    assert generate_arrivals(roads, {"agents.preference.regime": "dirichlet"}) == baseline
    variants = {
        generate_arrivals(roads, {"seed": 1}),
        generate_arrivals(roads, number=1),
        generate_arrivals(roads, stream=Stream.VALIDATION),
        generate_arrivals(roads, stream=Stream.EVALUATION),
    }
    assert len(variants | {baseline}) == 5


def test_timeout_below_free_flow_time_is_rejected(build_manager):
    with pytest.raises(InputError, match=r"timeout_s is 10 s, but must cover .* free-flow"):
        build_manager({"scenario.time.timeout_s": 10})


def test_population_sets_controller_shares_without_changing_arrivals(roads):
    overrides = {"agents.population": {"learning": 0.5, "vanilla": 0.3, "sumo": 0.2}}
    assert generate_arrivals(roads, overrides) == generate_arrivals(roads)
    manager = build_traffic(load_flagship(overrides), roads)
    episodes = [manager.generate_episode(Stream.TRAINING, number) for number in range(40)]
    controllers = np.concatenate([episode.vehicles["controller"] for episode in episodes])
    # Controllers are numbered learning, sumo, then the rule-based drivers.
    assert np.bincount(controllers) / len(controllers) == pytest.approx([0.5, 0.2, 0.3], abs=0.025)


def test_curriculum_increases_demand_share_linearly():
    profile = load_flagship({"training.first_demand_share": 0.4, "training.decisions": 1000})
    shares = [profile.training.compute_demand_share(count) for count in (0, 150, 300, 900)]
    assert shares == pytest.approx([0.4, 0.7, 1, 1])


def test_demand_share_selects_subset_of_full_schedule(roads):
    manager = build_traffic(load_flagship(), roads)

    def list_trips(demand_share):
        trips = []
        for number in range(20):
            episode = manager.generate_episode(Stream.TRAINING, number, demand_share)
            trips += [(number, trip) for trip in episode.schedule.to_trips()]
        return trips

    thinned_trips = list_trips(0.4)
    all_trips = list_trips(1)
    assert set(thinned_trips) < set(all_trips)
    assert len(thinned_trips) / len(all_trips) == pytest.approx(0.4, abs=0.03)
