"""The signals by which rules and runs learn that rows have changed."""

from django.dispatch import Signal

# Sent after the commit, with `dataset_id` and the `row_ids` that got a first or a new version.
rows_appended = Signal()

# Sent inside the transaction, under the dataset's lock, with `dataset_id` and the `row_ids` whose
# cells are no longer current, because they were revised, retired or deleted.
rows_superseded = Signal()
