"""Converts the disk-full and out-of-memory exceptions of Python, torch and numpy to RunError."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager

from sim_bridge.errors import RunError

_DISK_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_GPU_MEMORY_MESSAGE = re.compile(r"CUDA (error: )?out of memory|CUBLAS_STATUS_ALLOC_FAILED")
_HOST_MEMORY_MESSAGE = re.compile(
    r"DefaultCPUAllocator|std::bad_alloc|Cannot allocate memory|failed to map segment"
)


def describe_resource_error(error: BaseException) -> str | None:
    """Return a one-line message if `error` means a full disk or exhausted memory, else None."""
    text = str(error)
    if isinstance(error, OSError) and error.errno in _DISK_ERRNOS:
        target = f" {error.filename}" if error.filename else " a file"
        return f"cannot write{target}: {error.strerror}. Free disk space, then try again"
    if isinstance(error, MemoryError):
        return f"out of memory: {text or 'an allocation failed'}"
    if isinstance(error, RuntimeError) and _GPU_MEMORY_MESSAGE.search(text):
        return "out of GPU memory: lower the batch size or the replay_capacity, or free the GPU"
    can_be_allocation_failure = isinstance(error, RuntimeError | OSError | ImportError)
    if can_be_allocation_failure and _HOST_MEMORY_MESSAGE.search(text):
        return f"out of memory: {text.strip().splitlines()[0]}"
    return None


@contextmanager
def convert_resource_errors() -> Iterator[None]:
    """Re-raise a disk-full or out-of-memory exception as RunError, and any other unchanged."""
    try:
        yield
    except Exception as error:
        if message := describe_resource_error(error):
            raise RunError(message) from error
        raise
