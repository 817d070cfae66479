"""Lets threads that have the same kind of work at the same time do it as one batch.

While one batch is being written, the items that arrive gather in the next. The first thread of a batch
does its work, and the others wait for the result. A thread that is alone waits for nothing.
"""

from collections.abc import Callable, Hashable
from concurrent.futures import Future
from threading import Lock
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")
R = TypeVar("R")


class GroupCommit(Generic[K, T, R]):
    def __init__(self, work: Callable[[K, list[T]], R]) -> None:
        self._work = work
        self._guard = Lock()
        self._gathering: dict[K, tuple[list[T], Future[R]]] = {}
        self._writing: WeakValueDictionary[K, Lock] = WeakValueDictionary()

    def submit(self, key: K, item: T) -> R:
        """Gives the result of the batch that the item went into, or raises its error."""
        with self._guard:
            is_first = key not in self._gathering
            if is_first:
                self._gathering[key] = [], Future()
            items, result = self._gathering[key]
            items.append(item)
            writing = self._writing.setdefault(key, Lock())
        if is_first:
            with writing:
                with self._guard:
                    del self._gathering[key]
                try:
                    result.set_result(self._work(key, items))
                except BaseException as error:
                    result.set_exception(error)
        return result.result()
