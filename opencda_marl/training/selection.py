"""Selects the best checkpoint by its validation results."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from sim_bridge.errors import InputError

# The cost of a collision relative to a timeout. It does not depend on the reward weights.
COLLISION_COST = 10


class ValidationScore(NamedTuple):
    """The field names are keys of the best checkpoint's `state.json`. None means undefined."""

    validation_failure_cost: float | None
    validation_return: float | None

    def is_at_least(self, other: "ValidationScore") -> bool:
        """Compare by failure cost (lower is better), then by return. A tie returns True."""
        cost, mean_return = self
        other_cost, other_return = other
        if cost is not None and other_cost is not None and cost != other_cost:
            return cost < other_cost
        return mean_return is None or other_return is None or mean_return >= other_return


def compute_traffic_score(summary: Mapping[str, Any]) -> ValidationScore:
    """Return the score of the learning vehicles in a competition summary."""
    metrics = summary["controllers"]["learning"]
    if not metrics["vehicles"]:
        return ValidationScore(None, None)
    # Rounded, so that floating-point error does not break a tie.
    cost = round(metrics["timeout_rate"] + COLLISION_COST * metrics["collision_rate"], 12)
    return ValidationScore(cost, metrics["scalarised_return"])


def read_best_score(state: Mapping[str, Any], validation_file: Path) -> ValidationScore:
    """Return the score in a best checkpoint's `state`.

    The first release stored no failure cost. It is then computed from `validation_file`.
    """
    cost = state.get("validation_failure_cost")
    if "validation_failure_cost" not in state and validation_file.is_file():
        # The last item is empty, or the incomplete line of a killed process.
        lines = validation_file.read_bytes().split(b"\n")[:-1]
        for line_number, line in enumerate(lines, start=1):
            try:
                summary = json.loads(line)
                if summary["decisions"] == state["decisions"] and "controllers" in summary:
                    cost = compute_traffic_score(summary).validation_failure_cost
            except (ValueError, KeyError, TypeError) as error:
                raise InputError(
                    f"{validation_file}, line {line_number} is damaged: {error!r}"
                ) from None
    return ValidationScore(cost, state["validation_return"])
