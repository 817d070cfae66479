import math
from collections.abc import Sequence

from autopop.evaluators.base import CannotScore


def cosine(a: Sequence[float], b: Sequence[float]) -> float:
    """From -1 to 1. It is rounded, so that equal texts reach a threshold of 1."""
    size_a, size_b = math.hypot(*a), math.hypot(*b)
    if len(a) != len(b) or not (0 < size_a < math.inf and 0 < size_b < math.inf):
        raise CannotScore("The embeddings cannot be compared: one is empty or zero, or their lengths differ.")
    return round(math.fsum(x / size_a * (y / size_b) for x, y in zip(a, b, strict=True)), 6)
