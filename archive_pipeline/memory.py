"""Returns freed memory to the system."""

import ctypes

# Only the GNU C library has this function, and only it needs one.
_MALLOC_TRIM = getattr(ctypes.pythonapi, "malloc_trim", lambda _: 0)


def release_free_memory() -> None:
    """Call it between stages: the allocator keeps freed memory for the very thread that has used it."""
    _MALLOC_TRIM(ctypes.c_size_t(0))
