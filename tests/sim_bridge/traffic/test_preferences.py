"""Tests of the preference rules, as a profile's settings select them."""

import pytest

from opencda_marl.rollout.assembly import build_traffic
from sim_bridge.traffic.schedule import Stream
from tests.support import load_flagship


def generate_episode(roads, overrides):
    return build_traffic(load_flagship(overrides), roads).generate_episode(Stream.TRAINING, 0)


@pytest.mark.parametrize(
    ("table_name", "north_east", "south_west"),
    [
        ("balanced", [0.5, 0.5], [0.5, 0.5]),
        ("mild_asymmetric_split", [0.6, 0.4], [0.4, 0.6]),
        ("asymmetric_split", [0.8, 0.2], [0.2, 0.8]),
        ("reversed_asymmetric_split", [0.2, 0.8], [0.8, 0.2]),
    ],
)
def test_table_assigns_preferences_by_entry_direction(roads, table_name, north_east, south_west):
    episode = generate_episode(roads, {"MARL.preference.profile": table_name})
    expected = [
        north_east if arm in ("north", "east") else south_west for arm in episode.schedule.entry
    ]
    assert episode.preferences.tolist() == expected
    assert len(set(episode.vehicles["group"])) == (1 if table_name == "balanced" else 2)


@pytest.mark.parametrize(
    ("preference_settings", "expected"),
    [
        ({"regime": "aligned"}, [[0.5, 0.5]] * 3),
        ({"regime": "conflicting"}, [[0.75, 0.25], [0.25, 0.75], [0.75, 0.25]]),
        ({"weights": [0.9, 0.1]}, [[0.9, 0.1]] * 3),
        ({"weights": [[1, 0], [0.3, 0.7]]}, [[1, 0], [0.3, 0.7], [1, 0]]),
    ],
)
def test_agent_preferences_override_direction_table(roads, preference_settings, expected):
    episode = generate_episode(roads, {"agents.preference": preference_settings})
    assert episode.preferences[:3].tolist() == expected


def test_dirichlet_preferences_are_grouped_by_largest_weight(roads):
    episode = generate_episode(roads, {"agents.preference.regime": "dirichlet"})
    assert episode.preferences.sum(axis=1) == pytest.approx(1)
    # With concentration 1, each of two weights is uniform on [0, 1].
    assert episode.preferences[:, 0].std() == pytest.approx(12**-0.5, abs=0.05)
    assert ((episode.preferences[:, 1] > 0.5) == episode.vehicles["group"]).all()
