"""Estimates the size of a SUMO flow before duarouter expands it, and applies a scale factor."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from sim_bridge.roads.sumocfg import parse_number, parse_time_s

# The duration assigned to a single departure. It is a power of two, so that sums stay exact.
INSTANT_S = 2**-10
_DEFAULT_DURATION_S = 86_400.0  # For a flow without an end.
_RATE_ATTRIBUTES = ("period", "probability", "vehsPerHour", "perHour")


class FlowExtent(NamedTuple):
    """The time interval and the mean rate of a flow's departures."""

    begin_s: float
    end_s: float
    rate_per_s: float
    is_random: bool

    def count_vehicles(self, before_s: float = math.inf) -> float:
        """Return the number of departures before `before_s`; for a random flow, the mean."""
        duration_s = max(min(self.end_s, before_s) - self.begin_s, 0.0)
        return duration_s * self.rate_per_s


def estimate_extent(attributes: Mapping[str, str], default_end_s: float) -> FlowExtent:
    """Return the extent of a flow whose `attributes` include `begin`.

    `default_end_s` applies if there is no `end`. It is infinite unless an enclosing `interval` or
    the configuration sets an end.
    """
    begin_s = parse_time_s(attributes["begin"])
    end_s = parse_time_s(attributes["end"]) if "end" in attributes else max(default_end_s, begin_s)
    if end_s < begin_s:
        raise ValueError(f"end ({end_s:g} s) is before begin ({begin_s:g} s)")
    count = parse_number("number", attributes["number"]) if "number" in attributes else None
    rate_per_s, is_random = _parse_rate(attributes)
    if rate_per_s and count is not None:
        return FlowExtent(begin_s, begin_s + count / rate_per_s, rate_per_s, is_random)
    if end_s == math.inf:
        end_s = begin_s + _DEFAULT_DURATION_S
    if rate_per_s is None:
        if count is None:
            raise ValueError("one of vehsPerHour, period, probability and number is required")
        end_s = max(end_s, begin_s + INSTANT_S)
        rate_per_s = count / (end_s - begin_s)
    return FlowExtent(begin_s, end_s, rate_per_s, is_random)


def scale_flow(attributes: Mapping[str, str], scale: float) -> dict[str, str]:
    """Return a flow's attributes with its rate and `number` multiplied by `scale`, as in sumo.

    duarouter's own scaling would instead duplicate vehicles at the same departure time.
    """
    scaled = {name: value for name, value in attributes.items() if name not in _RATE_ATTRIBUTES}
    rate_per_s, is_random = _parse_rate(attributes)
    if rate_per_s == 0:
        return dict(attributes)
    if rate_per_s is not None:
        rate_per_s *= scale
        scaled["period"] = f"exp({rate_per_s})" if is_random else f"{1 / rate_per_s:.3f}"
    if "number" in attributes:
        scaled["number"] = f"{parse_number('number', attributes['number']) * scale:.0f}"
    return scaled


def _parse_rate(attributes: Mapping[str, str]) -> tuple[float | None, bool]:
    """Return the rate in vehicles per second, or None if absent, and whether it is random."""
    names = [name for name in _RATE_ATTRIBUTES if name in attributes]
    if len(names) > 1:
        raise ValueError(f"the attributes {' and '.join(names)} are mutually exclusive")
    if not names:
        return None, False
    name = names[0]
    text = attributes[name]
    if name != "period":
        is_random = name == "probability"
        return parse_number(name, text) / (1 if is_random else 3600), is_random
    if exponential := re.fullmatch(r"exp\((.*)\)", text):
        return parse_number(name, exponential[1]), True
    period_s = parse_time_s(text)
    if period_s <= 0:
        raise ValueError(f"period must be above 0, not '{text}'")
    return 1 / period_s, False
