"""The OpenDRIVE text that is sent to a server, and its comparison with what the server loaded."""

import xml.etree.ElementTree as ET

# The client warns whenever it parses a map without a georeference. The value has no other effect.
_GEO_REFERENCE = "+lat_0=0 +lon_0=0"


def prepare_opendrive(opendrive: str) -> str:
    """Return `opendrive` with a georeference, and in ASCII, as the server corrupts other text."""
    root = ET.fromstring(opendrive)
    for header in root.iter("header"):
        if (geo_reference := header.find("geoReference")) is None:
            geo_reference = ET.SubElement(header, "geoReference")
        geo_reference.text = _GEO_REFERENCE
    return ET.tostring(root, encoding="us-ascii").decode("ascii")


def has_same_roads(first: str, second: str) -> bool:
    """Compare two OpenDRIVE documents, ignoring whitespace and the header with its export date."""
    return first == second or _normalise_roads(first) == _normalise_roads(second)


def _normalise_roads(opendrive: str) -> str:
    return ET.canonicalize(opendrive, strip_text=True, exclude_tags=["header"])
