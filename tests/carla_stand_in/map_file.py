"""The OpenDRIVE file of an installation, which all of its servers write and read."""

import os
import time

_REPLACEMENT_TIMEOUT_S = 20.0
_POLL_INTERVAL_S = 0.01


class MapFile:
    """If `path` is None, the file is not shared, and its text is kept in memory."""

    def __init__(self, path):
        self._path = path
        self._written_text = None

    def write_text(self, text):
        self._written_text = text
        if self._path:
            temporary_path = self._path.with_suffix(f".{os.getpid()}")
            temporary_path.write_text(text, encoding="utf-8")
            temporary_path.replace(self._path)

    def read_text(self):
        return self._path.read_text(encoding="utf-8") if self._path else self._written_text

    def wait_until_replaced(self):
        """Wait until another server has overwritten the text that this one wrote."""
        deadline = time.monotonic() + _REPLACEMENT_TIMEOUT_S
        while self.read_text() == self._written_text and time.monotonic() < deadline:
            time.sleep(_POLL_INTERVAL_S)
