"""Rows with keys, in datasets that mask."""

from autopop.datasets.manage import save_dataset
from autopop.datasets.rows import add_rows
from autopop.models import RowOrigin


def set_masks(dataset, *masks):
    dataset.masks = list(masks)
    return save_dataset(dataset)


def add(dataset, *keys):
    return add_rows(
        dataset=dataset, rows=[({"output": key}, key) for key in keys], origin=RowOrigin.API
    ).row_ids


def keys(dataset):
    return list(dataset.current_rows().values_list("key", flat=True))
