"""Brings stored data in line with the new schema, and corrects what earlier edits left behind."""

import hashlib
from typing import Any
from uuid import UUID

import msgspec
from django.db import migrations

from autopop.datasets import keys
from autopop.db import bulk
from autopop.evaluators import KINDS
from autopop.text import personal_data

# The judged text stands between the first and the last data tag. An escaped letter could hide the word.
FORGET_VERDICTS = r"""
UPDATE autopop_call SET verdict = NULL
WHERE version_id IS NOT NULL AND verdict IS NOT NULL
    AND prompt ~* '<data-[0-9a-f]{16} name=.*(?:verdict|\\u00[4-7]).*</data-[0-9a-f]{16}>'
"""
WITHDRAW_FORMER_CANDIDATES = """
UPDATE autopop_evaluationresult SET is_latest = false WHERE is_latest AND run_id IN (
    SELECT run.id FROM autopop_evaluationrun run JOIN autopop_evaluationconfig config ON config.id = run.config_id
    WHERE coalesce(run.candidate::jsonb, 'null') <> coalesce(config.candidate::jsonb, 'null')
)
"""
# Results of a deleted dataset can outlast their config until they are purged.
RECOUNT_SCORED_ROWS = """
DELETE FROM autopop_scoredrowcount;
INSERT INTO autopop_scoredrowcount (config_id, evaluator_ids, row_count)
SELECT config_id, evaluator_ids, count(*) FROM (
    SELECT config_id, array_agg(evaluator_id ORDER BY evaluator_id) AS evaluator_ids
    FROM autopop_evaluationresult WHERE is_latest AND config_id IN (SELECT id FROM autopop_evaluationconfig)
    GROUP BY config_id, row_id
) AS by_row GROUP BY config_id, evaluator_ids
"""
RECOUNT_ROLLUPS = """
INSERT INTO autopop_hourlyrollup (
    config_id, evaluator_id, hour, settings_digest, scored, passed, failed, errors, skipped, score_count, score_sum
)
SELECT config_id, evaluator_id, date_trunc('hour', occurred_at, 'UTC'), digest,
    count(*) FILTER (WHERE status = 'scored'), count(*) FILTER (WHERE passed), count(*) FILTER (WHERE NOT passed),
    count(*) FILTER (WHERE status = 'error'), count(*) FILTER (WHERE status = 'skipped'),
    count(score), coalesce(sum(score), 0)
FROM autopop_evaluationresult result
JOIN unnest(%s::bigint[], %s::bigint[], %s::uuid[]) AS frozen (run_id, evaluator_id, digest)
    USING (run_id, evaluator_id)
JOIN autopop_row ON autopop_row.id = result.row_id
WHERE is_latest GROUP BY 1, 2, 3, 4
"""
COUNT_LABELS = """
WITH labelled AS (
    SELECT run_id, config_id, evaluator_id, row_id, label, is_latest, digest FROM autopop_evaluationresult
    JOIN unnest(%s::bigint[], %s::bigint[], %s::uuid[]) AS frozen (run_id, evaluator_id, digest)
        USING (run_id, evaluator_id)
    WHERE label <> ''
), of_runs AS (
    INSERT INTO autopop_runlabelcount (run_id, evaluator_id, label, count)
    SELECT run_id, evaluator_id, label, count(*) FROM labelled GROUP BY 1, 2, 3
), of_configs AS (
    INSERT INTO autopop_configlabelcount (config_id, evaluator_id, label, settings_digest, count)
    SELECT config_id, evaluator_id, label, settings, count(*)
    FROM labelled, unnest(ARRAY[digest, '00000000-0000-0000-0000-000000000000']) AS settings
    WHERE is_latest GROUP BY 1, 2, 3, 4
)
INSERT INTO autopop_hourlylabelcount (config_id, evaluator_id, label, hour, count)
SELECT config_id, evaluator_id, label, date_trunc('hour', occurred_at, 'UTC'), count(*)
FROM labelled JOIN autopop_row ON autopop_row.id = row_id WHERE is_latest GROUP BY 1, 2, 3, 4
"""

# The audit log has the names of deleted sources but not their ids, so each gets every id that is free.
NAME_SOURCES = """
INSERT INTO autopop_sourcename (team_id, name, source_pk)
SELECT team_id, name, id FROM autopop_source
UNION
SELECT team_id, subject, free.id FROM autopop_auditentry, (
    SELECT generate_series(1, pg_sequence_last_value(pg_get_serial_sequence('autopop_source', 'id'))) AS id
    EXCEPT SELECT id FROM autopop_source
) AS free
WHERE action = 'source.deleted' AND team_id IS NOT NULL
"""
# An erased user got a tombstone in every source, so the oldest source has them all.
SHARE_TOMBSTONES = """
INSERT INTO autopop_teamsalt (team_id, secret, tombstone_scope)
SELECT team_id, gen_random_uuid(), min(id) FROM autopop_source
WHERE team_id IN (SELECT team_id FROM autopop_tombstone) GROUP BY team_id;
UPDATE autopop_source SET has_tombstones = true WHERE team_id IN (SELECT team_id FROM autopop_tombstone)
"""

# Removal 0 comes before every snapshot. No snapshot can hold a version that had been replaced by now.
MARK_VERSIONS = """
UPDATE autopop_rowversion SET removal = CASE WHEN state <> 'current' THEN 0 END, edited = autopop_row.edited
FROM autopop_row WHERE version_id = autopop_rowversion.id AND (state <> 'current' OR autopop_row.edited)
"""

# Until now, a duplicate was not reconsidered when a person deleted, edited or erased its original.
OUTDATE_DUPLICATES = """
UPDATE autopop_skippeditem SET state = 'outdated' FROM autopop_row AS original
WHERE original.id = duplicate_of_id AND (original.state <> 'current' OR original.edited)
"""

# Jobs no longer wait for each other's answers. A job's attempts also included the one that holds its lease,
# which the next claim now counts.
UPDATE_JOBS = """
UPDATE autopop_runjob SET waits_for = '', wait_reason = '' WHERE waits_for = 'answers';
UPDATE autopop_runjob SET crashes = crashes - 1 WHERE lease IS NOT NULL AND crashes > 0
"""
# The demo's providers had these addresses. `autopop up` gives them their new ones.
MARK_DEMO_PROVIDERS = """
UPDATE autopop_provider SET is_builtin = true
WHERE base_url IN ('https://scripted-judge.invalid/v1', 'https://made-up-shop-bot.invalid/chat')
"""
# A review's note is also a note on its row. A replay's answer is no part of the row's session.
NOTES_OF_REVIEWS = """
INSERT INTO autopop_note
    (team_id, dataset_id, row_id, review_id, source_id, session_id, turn, author, text, created_at)
SELECT dataset.team_id, dataset.id, review.row_id, review.id, source.id,
    CASE WHEN source.id IS NOT NULL THEN session.id END, r.turn,
    review.reviewer, review.note, review.created_at
FROM autopop_review review
JOIN autopop_dataset dataset ON dataset.id = review.dataset_id
JOIN autopop_row r ON r.id = review.row_id
LEFT JOIN autopop_session session ON session.id = r.session_id AND review.replay_id IS NULL
LEFT JOIN autopop_source source ON source.id = session.source_id
WHERE review.note <> '' ORDER BY review.created_at, review.id
"""


def fit_mappings(apps: Any, schema_editor: Any) -> None:
    """Map the required inputs that evaluators gained, and set aside the paths of those that they lost."""
    for use in apps.get_model("autopop", "ConfigEvaluator").objects.select_related(
        "evaluator__current", "config"
    ):
        version = use.evaluator.current
        inputs = KINDS[version.kind].model_validate(version.settings).inputs
        fresh = ("output", "tool_calls", "latency_ms", "tokens") if use.config.candidate else ()
        use.unused_mapping = {name: path for name, path in use.column_mapping.items() if name not in inputs}
        use.column_mapping = {name: path for name, path in use.column_mapping.items() if name in inputs}
        for name in (name for name, each in inputs.items() if each.is_required):
            use.column_mapping.setdefault(name, f"candidate.{name}" if name in fresh else name)
        use.save()


def recount_rollups(apps: Any, schema_editor: Any) -> None:
    frozen = apps.get_model("autopop", "RunEvaluator").objects
    runs, evaluators, digests = [], [], []
    for run, evaluator, version, paths in frozen.values_list(
        "run", "version__evaluator", "version", "column_mapping"
    ):
        runs.append(run)
        evaluators.append(evaluator)
        encoded = msgspec.json.encode([version, sorted(paths.items())])
        digests.append(UUID(bytes=hashlib.sha256(encoded).digest()[:16]))
    schema_editor.execute(RECOUNT_ROLLUPS, [runs, evaluators, digests])
    schema_editor.execute(COUNT_LABELS, [runs, evaluators, digests])


def mask_keys(apps: Any, schema_editor: Any) -> None:
    Row, TeamSalt = apps.get_model("autopop", "Row"), apps.get_model("autopop", "TeamSalt")
    for dataset in apps.get_model("autopop", "Dataset").objects.exclude(masks=[]):
        encryptor = keys.cipher(TeamSalt.objects.get_or_create(team_id=dataset.team_id)[0].secret).encryptor()
        rows, last = Row.objects.filter(dataset=dataset).exclude(key="").order_by("pk"), 0
        while batch := list(rows.filter(pk__gt=last).values_list("pk", "key")[:5000]):
            found = [(pk, key) for pk, key in batch if personal_data.kinds_in(key, dataset.masks)]
            bulk.update(Row, [{"id": pk, "key": keys.hashed(key, encryptor)} for pk, key in found])
            last = batch[-1][0]


class Migration(migrations.Migration):
    dependencies = [("autopop", "0005_spans_and_texts")]

    operations = [
        migrations.RunSQL(FORGET_VERDICTS),
        migrations.RunSQL([WITHDRAW_FORMER_CANDIDATES, RECOUNT_SCORED_ROWS]),
        migrations.RunPython(recount_rollups),
        migrations.RunPython(fit_mappings),
        migrations.RunSQL([NAME_SOURCES, SHARE_TOMBSTONES]),
        migrations.RunPython(mask_keys),
        migrations.RunSQL([OUTDATE_DUPLICATES, UPDATE_JOBS, MARK_DEMO_PROVIDERS, MARK_VERSIONS]),
        migrations.RunSQL(NOTES_OF_REVIEWS),
    ]
