"""Reads XML files that users supply.

The parser resolves no external entity, and SUMO's programs receive only documents that it has
parsed. A file therefore cannot cause another file to be read.
"""

import gzip
import xml.etree.ElementTree as ET
import zlib
from collections.abc import Collection
from pathlib import Path

from sim_bridge.errors import InputError

MAX_BYTES = 200_000_000


def read_bytes(file: Path) -> bytes:
    """Return the content of `file`, decompressed if its name ends in `.gz`.

    Raise `InputError` if it is unreadable, blank, or above MAX_BYTES before or after decompression.
    """
    try:
        _check_size(file, file.stat().st_size)
        with gzip.open(file) if file.suffix.lower() == ".gz" else file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {file}: {cause}") from None
    _check_size(file, len(content))
    if not content.strip():
        raise InputError(f"{file} is empty")
    return content


def _check_size(file: Path, byte_count: int) -> None:
    if byte_count > MAX_BYTES:
        raise InputError(f"{file} is larger than the limit of {MAX_BYTES:,} bytes")


def parse_xml(
    file: Path, content: bytes, root_tags: Collection[str] | None, expected_format: str
) -> ET.Element:
    """Return the root element of `content`, the bytes of `file`, with no namespaces in its tags.

    The root's tag must be in `root_tags`, unless that is None. `expected_format` is a noun phrase
    for error messages, such as "a SUMO configuration".
    """
    try:
        root = ET.fromstring(content)
    except (ET.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{file} is cut short, or is not {expected_format}: {error}") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        if element.tag == "include":
            raise InputError(
                f"{file} includes {element.get('href')}, but <include> is not supported; replace "
                f"the element with that file's content"
            )
    if root_tags is not None and root.tag not in root_tags:
        raise InputError(f"{file} is not {expected_format}: its root element is <{root.tag}>")
    return root
