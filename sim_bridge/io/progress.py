"""Progress messages for long operations. They go to stderr, so that stdout holds only results."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

FIRST_MESSAGE_DELAY_S = 2.0
_MESSAGE_INTERVAL_S = 5.0


@dataclass
class Progress:
    """The state of a running operation, which updates `status` for the next message."""

    status: str


@contextmanager
def report_progress(title: str, status: str) -> Iterator[Progress]:
    """Print `title`, the status and the elapsed time periodically while the block runs.

    A block that ends within FIRST_MESSAGE_DELAY_S prints nothing.
    """
    progress = Progress(status)
    finished = threading.Event()
    start_s = time.monotonic()

    def print_messages() -> None:
        delay_s = FIRST_MESSAGE_DELAY_S
        while not finished.wait(delay_s):
            elapsed_s = time.monotonic() - start_s
            print(f"{title}: {progress.status} ({elapsed_s:.0f} s)", file=sys.stderr, flush=True)
            delay_s = _MESSAGE_INTERVAL_S

    thread = threading.Thread(target=print_messages, daemon=True)
    thread.start()
    try:
        yield progress
    finally:
        finished.set()
        thread.join()
