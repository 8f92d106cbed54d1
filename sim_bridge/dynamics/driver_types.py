"""Splits a SUMO `vType` into a `VehicleType` and the parameters that only SUMO's drivers use."""

import math
import re
import xml.etree.ElementTree as ET
from collections import Counter
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from statistics import NormalDist
from typing import NamedTuple

import sumo

from sim_bridge.dynamics.vehicle_types import CLASS_DEFAULTS, VehicleType

# The `vType` attribute for each field of `VehicleType`, in field order.
VEHICLE_TYPE_ATTRIBUTES = ("length", "width", "accel", "decel", "maxSpeed")
# Maps the id of each type that SUMO predefines to its `vClass`.
BUILT_IN_TYPES = {
    "DEFAULT_VEHTYPE": "passenger",
    "DEFAULT_TAXITYPE": "taxi",
    "DEFAULT_BIKETYPE": "bicycle",
    "DEFAULT_RAILTYPE": "rail",
    "DEFAULT_PEDTYPE": "pedestrian",
    "DEFAULT_CONTAINERTYPE": "container",
}
_DEMAND_ATTRIBUTES = ("id", "refId", "vClass", "probability", "scale", "speedFactor", "speedDev")
# Matches the driver attributes in SUMO's schema, except those of the sublane model, trains and
# platoons. It excludes attributes that name a file, such as `emissionClass`, `imgFile`, `osgFile`.
_DRIVER_ATTRIBUTE_PATTERN = re.compile(
    r"carFollowModel|minGap|desiredMaxSpeed|(emergency|apparent)Decel|impatience|actionStepLength"
    r"|startupDelay|jm.*|lc(?!Sublane|Pushy|.*Lat|.*Impatience|TurnAlign|LaneDiscipline).*"
    r"|(sigma|tau|adapt|speedControl|gap|collisionAvoidance|tPers).*|(tmp|cc)\d|.*AccelProfile"
    r"|delta|stepping|apProb|k|phi|security|estimation|tpreview|treaction|ccoolness|jerkmax"
    r"|epsilonacc|taccmax|Mflatness|Mbegin|vehdynamics|maxvehpreview"
)
_UNSUPPORTED_MODELS = ("Rail", "CC")
_MIN_SPEED_FACTOR = 0.01

DriverAttributes = tuple[tuple[str, str], ...]  # (name, value) pairs of a `vType`, sorted by name.


class SpeedFactor(NamedTuple):
    """A truncated normal distribution of the desired speed, relative to the speed limit."""

    mean: float = 1.0
    std: float = 0.0
    low: float = _MIN_SPEED_FACTOR
    high: float = math.inf

    def compute_quantile(self, probability: float) -> float:
        """Return the inverse CDF at `probability`, which maps a uniform sample to a factor."""
        if self.std <= 0:
            return max(self.mean, _MIN_SPEED_FACTOR)
        normal = NormalDist(self.mean, self.std)
        low_cdf = normal.cdf(self.low)
        high_cdf = normal.cdf(self.high)
        # `inv_cdf` is undefined at 0 and 1.
        cdf = min(max(low_cdf + probability * (high_cdf - low_cdf), 1e-12), 1 - 1e-12)
        return max(min(normal.inv_cdf(cdf), self.high), self.low, _MIN_SPEED_FACTOR)


class DriverType(NamedTuple):
    """The driver parameters of a route file's `vType`. They affect only vehicles SUMO drives."""

    vehicle_type: VehicleType
    attributes: DriverAttributes
    speed_factor: SpeedFactor


@cache
def _list_driver_attributes() -> frozenset[str]:
    """Return the supported driver attributes among those in the installed SUMO's XML schema."""
    schema = ET.parse(Path(sumo.SUMO_HOME, "data", "xsd", "types", "route.xsd"))
    declarations = schema.iterfind("{*}complexType[@name='vTypeBaseType']/{*}attribute")
    names = (declaration.attrib["name"] for declaration in declarations)
    return frozenset(filter(_DRIVER_ATTRIBUTE_PATTERN.fullmatch, names))


def filter_type_attributes(element: ET.Element, unused: Counter[str]) -> dict[str, str]:
    """Return the attributes of a `vType` that take effect, and count the others in `unused`."""
    attributes = dict(element.attrib)
    for child in element:
        if child.tag.startswith("carFollowing-"):
            attributes |= child.attrib | {"carFollowModel": child.tag.partition("-")[2]}
    if attributes.get("carFollowModel") in _UNSUPPORTED_MODELS:
        unused[f"carFollowModel={attributes.pop('carFollowModel')}"] += 1
    supported = _list_driver_attributes().union(VEHICLE_TYPE_ATTRIBUTES, _DEMAND_ATTRIBUTES)
    unused.update(name for name in attributes if name not in supported)
    return {name: value for name, value in attributes.items() if name in supported}


def build_vehicle_type(attributes: Mapping[str, str]) -> VehicleType:
    """Return the type that a `vType` defines, with its `vClass` defaults for missing attributes.

    Raise `ValueError` if a value is outside the supported range.
    """
    class_defaults = CLASS_DEFAULTS[attributes.get("vClass", "passenger")]
    values = [
        float(attributes.get(name, default))
        for name, default in zip(VEHICLE_TYPE_ATTRIBUTES, class_defaults, strict=True)
    ]
    return VehicleType(*values).validate_ranges()


def select_driver_attributes(attributes: Mapping[str, str]) -> DriverAttributes:
    names = sorted(attributes.keys() & _list_driver_attributes())
    return tuple((name, attributes[name]) for name in names)


def parse_speed_factor(text: str) -> SpeedFactor:
    """Parse duarouter's output: a number, `norm(mean,std)` or `normc(mean,std,low,high)`."""
    return SpeedFactor(*map(float, text.rpartition("(")[2].rstrip(")").split(",")))
