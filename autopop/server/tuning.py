import gc
import sys


def tune_interpreter() -> None:
    """Call it once everything is imported, and before any fork, so that workers share that memory."""
    gc.freeze()
    # A batch makes a great many objects and next to no cycles, so frequent collections are wasted.
    gc.set_threshold(20_000, 4, 4)
    # A thread that is back from the database must not wait long for one that is parsing a request.
    sys.setswitchinterval(0.0005)
