"""Runs the garbage collector less often.

At the default threshold it repeatedly traverses the objects that importing torch creates, which
takes a quarter of the import time.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_ALLOCATIONS_PER_COLLECTION = 100_000


@contextmanager
def raise_gc_threshold() -> Iterator[None]:
    previous_thresholds = gc.get_threshold()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    try:
        yield
    finally:
        gc.set_threshold(*previous_thresholds)
