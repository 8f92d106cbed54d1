"""Named assignments of preferences. Each entry is a function of the number of objectives."""

from collections.abc import Callable

from opencda_marl.api.registry import Registry
from sim_bridge.roads.turns import DIRECTIONS

Weights = list[float]


def _make_equal_weights(objective_count: int) -> Weights:
    return [1 / objective_count] * objective_count


def _make_split_table(north_east: Weights) -> Callable[[int], dict[str, Weights]]:
    """Return an entry that gives `north_east` to north and east, and its reverse to the others."""
    south_west = north_east[::-1]
    table = {"north": north_east, "east": north_east, "south": south_west, "west": south_west}
    return lambda objective_count: table


PREFERENCE_TABLES = Registry[Callable[[int], dict[str, Weights]]](
    "preference table",
    {
        "balanced": lambda objective_count: dict.fromkeys(
            DIRECTIONS, _make_equal_weights(objective_count)
        ),
        "mild_asymmetric_split": _make_split_table([0.6, 0.4]),
        "asymmetric_split": _make_split_table([0.8, 0.2]),
        "reversed_asymmetric_split": _make_split_table([0.2, 0.8]),
    },
)

# Maps `agents.preference.regime` to preferences that are assigned cyclically, in schedule order.
PREFERENCE_REGIMES: dict[str, Callable[[int], list[Weights]]] = {
    "aligned": lambda objective_count: [_make_equal_weights(objective_count)],
    "conflicting": lambda objective_count: [[0.75, 0.25], [0.25, 0.75]],
}
