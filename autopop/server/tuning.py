"""Tunes Python's garbage collector and stack, and glibc's allocator for work in large batches."""

import ctypes
import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from autopop.limits import MIB

T = TypeVar("T")

# These are the numbers of mallopt's parameters, from glibc's malloc.h.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8


@contextmanager
def long_lived_objects() -> Iterator[None]:
    """Objects made in the block are never collected, which saves time and keeps them shared with forks."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def with_large_stack(function: Callable[..., T], *args: object) -> T:
    """Calls the function with room for all of its frames in one block of memory.

    CPython keeps frames in blocks of 16 KiB, and hands each block back to the system as soon as it is empty.
    A loop at the edge of a block then asks for memory on every call, which can double the time of a page.
    This function claims a frame of 256 KiB, so CPython makes a block of 512 KiB, and the calls use the rest.
    """
    return function(*args)


with_large_stack.__code__ = with_large_stack.__code__.replace(co_stacksize=2**15)


def tune_interpreter() -> None:
    # A batch makes a great many objects and next to no cycles, so frequent collections are wasted.
    gc.set_threshold(100_000, 4, 4)
    # A thread that is back from the database must not wait long for one that is parsing a request.
    sys.setswitchinterval(0.001)
    # glibc would hand each batch's memory back to the system, and the next batch would fault it in again.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_ARENA_MAX, 1)
        mallopt(M_TRIM_THRESHOLD, 16 * MIB)
        mallopt(M_MMAP_THRESHOLD, 4 * MIB)


def release_memory() -> None:
    """Hands free memory back to the system. By itself, glibc does so only at the end of its heap."""
    gc.collect()
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)
