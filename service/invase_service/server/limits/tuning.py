"""Process-wide settings of the garbage collector, the GIL and malloc."""

import ctypes
import gc
import platform
import sys
import threading

# A batch makes thousands of short-lived dicts. At Python 3.11's default of 700, `/explain` takes
# 1.3 times the CPU time for 256 rows, and twice for 5,000 (`time.process_time` over interleaved
# in-process ASGI calls, with the demo model).
OBJECTS_PER_COLLECTION = 20_000
# After each system call, the event loop waits this long to take the GIL back from a job's thread.
# Python's default of 5 ms would add up to many times a single row's own time.
SWITCH_SECONDS = 0.0001
# glibc's M_MMAP_THRESHOLD, M_TRIM_THRESHOLD and M_ARENA_MAX. By default, each thread keeps the
# most memory that it ever used.
MALLOC_OPTIONS = {-3: 2 << 20, -1: 16 << 20, -8: 1}
# Each request may have a thread, and Linux's usual 8 MiB would count against a limit on data.
STACK_BYTES = 512 << 10


def tune_process() -> None:
    """Call it once the models are loaded."""
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    # Full collections pause every thread, and need not traverse the libraries' objects.
    gc.collect()
    gc.freeze()
    threading.stack_size(STACK_BYTES)
    sys.setswitchinterval(SWITCH_SECONDS)
    if platform.libc_ver()[0] == "glibc":
        for option, value in MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)
