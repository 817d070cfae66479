"""Stops the reuse of verdicts that may have been read from a quotation of the judged text."""

from django.db import migrations

# The judged text stands between the first and the last data tag. An escaped letter could hide the word.
FORGET_VERDICTS = r"""
UPDATE autopop_call SET verdict = NULL
WHERE version_id IS NOT NULL AND verdict IS NOT NULL
    AND prompt ~* '<data-[0-9a-f]{16} name=.*(?:verdict|\\u00[4-7]).*</data-[0-9a-f]{16}>'
"""
# Reviews that contradict themselves now count in no figure, so stored agreement reports are out of date.
REFRESH_AGREEMENT = (
    "UPDATE autopop_dataset SET review_revision = review_revision + 1 WHERE review_revision > 0"
)


class Migration(migrations.Migration):
    dependencies = [("autopop", "0005_spans_and_texts")]

    operations = [migrations.RunSQL(FORGET_VERDICTS), migrations.RunSQL(REFRESH_AGREEMENT)]
