"""Parses route and additional files, and extracts the elements that define demand."""

import xml.etree.ElementTree as ET
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from sim_bridge.errors import InputError
from sim_bridge.io import xml_files
from sim_bridge.roads.importing import ADDITIONAL_ROOT_TAGS
from sim_bridge.traffic.routes.definitions import DEFINITION_TAGS

MAX_DEPTH = 20
VEHICLE_TAGS = ("vehicle", "trip", "flow")

_ROOT_TAGS = ("flows", "trips", "route-alternatives", "tazs", *ADDITIONAL_ROOT_TAGS)
# Locations that a trip or a stop may refer to.
_LOCATION_TAGS = ("taz", "busStop", "trainStop", "containerStop", "parkingArea", "chargingStation")
_SUPPORTED_TAGS = (*VEHICLE_TAGS, *DEFINITION_TAGS, *_LOCATION_TAGS)
_SUPPORTED_CHILD_PREFIXES = (*DEFINITION_TAGS, "taz", "carFollowing-")

Interval = dict[str, str]  # The `begin` and `end` attributes of an enclosing `interval`, if set.


class InputElement(NamedTuple):
    """A vehicle, definition or location element, with its context."""

    file: Path
    element: ET.Element
    interval: Interval


def parse_additional_file(file: Path) -> ET.Element:
    """Return the root element. Any root tag is valid, as in SUMO, whose tools write several."""
    return xml_files.parse_xml(file, xml_files.read_bytes(file), None, "a SUMO additional file")


def _parse_route_file(file: Path) -> ET.Element:
    expected_format = "a SUMO route file (.rou.xml) or a table of counts (.csv)"
    return xml_files.parse_xml(file, xml_files.read_bytes(file), _ROOT_TAGS, expected_format)


def iter_supported_elements(
    file: Path, is_additional: bool, ignored: Counter[str]
) -> Iterator[InputElement]:
    """Yield the supported elements at any depth, in document order. Count others in `ignored`."""
    root = parse_additional_file(file) if is_additional else _parse_route_file(file)
    stack: list[tuple[ET.Element, Interval, int]] = [(root, {}, 0)]
    while stack:
        element, interval, depth = stack.pop()
        if depth > MAX_DEPTH:
            raise InputError(f"{file} nests elements deeper than the limit of {MAX_DEPTH}")
        if element.tag in _SUPPORTED_TAGS:
            _count_ignored_children(element, ignored)
            yield InputElement(file, element, interval)
        elif element.tag == "calibrator":
            ignored["<calibrator> element(s), with their flows"] += 1
        elif element is root or any(nested.tag in _SUPPORTED_TAGS for nested in element.iter()):
            if element.tag == "interval":
                interval = {
                    name: text for name, text in element.items() if name in ("begin", "end")
                }
            stack += [(child, interval, depth + 1) for child in reversed(element)]
        elif not (is_additional and element.tag == "tlLogic"):  # The network importer reads these.
            ignored[f"<{element.tag}> element(s)"] += 1


def _count_ignored_children(element: ET.Element, ignored: Counter[str]) -> None:
    for child in element:
        for descendant in child.iter():
            if descendant.tag == "stop":
                ignored["intermediate stop(s)"] += 1
            elif not descendant.tag.startswith(_SUPPORTED_CHILD_PREFIXES):
                ignored[f"<{descendant.tag}> element(s)"] += 1


def format_element_name(file: Path, element: ET.Element) -> str:
    """Return a prefix for error messages, such as `town.rou.xml: flow 'f1'`."""
    name = f"{file}: {element.tag}"
    return f"{name} '{element.get('id')}'" if element.get("id") else name


@contextmanager
def locate_element_errors(file: Path, element: ET.Element) -> Iterator[None]:
    """Convert a `ValueError` or `OverflowError` to an `InputError` that names `element`."""
    try:
        yield
    except (ValueError, OverflowError) as error:
        raise InputError(f"{format_element_name(file, element)}: {error}") from None
