"""Lists of items that are already JSON, cut to the size of a request."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from autopop_client.errors import ApiError, is_explained

__tracebackhide__ = is_explained

MAX_ITEMS = 1000
MAX_BYTES = 1_000_000  # nginx refuses more than 1 MiB unless it is told otherwise.
# A single item can cause any of these, and the server then stores none of its batch.
REFUSALS = frozenset({400, 413, 422, 500})


def cut(items: Iterable[bytes], *, most: int = MAX_ITEMS) -> Iterator[list[bytes]]:
    """Yields batches of up to `most` items and MAX_BYTES. A larger item gets a batch of its own."""
    batch: list[bytes] = []
    size = 0
    for item in items:
        if batch and (len(batch) == most or size + len(item) > MAX_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(item)
        size += len(item) + 1
    if batch:
        yield batch


def body(key: str, batch: Sequence[bytes]) -> bytes:
    return b'{"%b":[%b]}' % (key.encode(), b",".join(batch))


def post_in_halves(
    batch: Sequence[bytes],
    post: Callable[[Sequence[bytes]], object],
    on_refusal: Callable[[bytes, ApiError], object],
) -> None:
    """Posts a batch. If it is refused, posts each half in order, until the items at fault are found."""
    try:
        post(batch)
    except ApiError as error:
        if error.status not in REFUSALS:
            raise
        if len(batch) == 1:
            on_refusal(batch[0], error)
            return
        post_in_halves(batch[: len(batch) // 2], post, on_refusal)
        post_in_halves(batch[len(batch) // 2 :], post, on_refusal)
