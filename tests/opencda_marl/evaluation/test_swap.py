"""Swap rules. `test_front.py` checks the swapped evaluation of a whole run."""

from opencda_marl.config.loader import load_profile
from opencda_marl.evaluation.swap import list_swapped_rules
from tests.support import load_flagship


def test_swaps_assign_each_preference_to_each_direction_once():
    table = {"north": [1, 0], "east": [0, 1], "south": [0.5, 0.5], "west": [1, 0]}
    first_weights = {direction: [preference[0]] for direction, preference in table.items()}
    for rule in list_swapped_rules(load_flagship({"MARL.preference.table": table})):
        preferences, groups = rule.assign_preferences(list(table), None)
        for direction, preference, group in zip(table, preferences, groups, strict=True):
            first_weights[direction].append(preference[0])
            assert rule.group_names[group].startswith(f"efficiency{preference[0]:g}_")
    assert all(sorted(weights) == [0, 0.5, 1] for weights in first_weights.values())


def test_no_swaps_without_directional_preferences_or_learning_agents():
    assert not list_swapped_rules(load_flagship({"agents.preference.regime": "conflicting"}))
    assert not list_swapped_rules(load_profile("baselines/intersection/vanilla"))
