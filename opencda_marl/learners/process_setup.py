"""Process-wide torch and allocator settings for small networks on the CPU."""

import ctypes
import platform

import torch

# The option numbers of glibc's mallopt, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_MEBIBYTE = 2**20


def configure_torch_process() -> None:
    """Limit torch to one thread, flush denormals to zero, and keep freed memory for reuse."""
    # The networks are too small to benefit from threads, and the thread count would change the
    # order of floating-point sums, and with it the results for a fixed seed.
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    if platform.libc_ver()[0] == "glibc":
        # With the default thresholds, glibc returns each update's tensors to the operating system,
        # and the next update incurs page faults to get the memory back. That adds about 1 % to the
        # CPU time of the flagship run, in the kernel.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 48 * _MEBIBYTE)
        libc.mallopt(_M_MMAP_THRESHOLD, 8 * _MEBIBYTE)
