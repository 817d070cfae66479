"""Keeps totals apart by evaluator version and mapping, and corrects what earlier edits left behind."""

import hashlib
from typing import Any
from uuid import UUID

import msgspec
from django.db import migrations, models

import autopop.models.base
from autopop.evaluators import KINDS

WITHDRAW_FORMER_CANDIDATES = """
UPDATE autopop_evaluationresult SET is_latest = false WHERE is_latest AND run_id IN (
    SELECT run.id FROM autopop_evaluationrun run JOIN autopop_evaluationconfig config ON config.id = run.config_id
    WHERE coalesce(run.candidate::jsonb, 'null') <> coalesce(config.candidate::jsonb, 'null')
)
"""
# Results of a deleted dataset can outlast their config until they are purged.
RECOUNT_COVERAGE = """
DELETE FROM autopop_coverage;
INSERT INTO autopop_coverage (config_id, evaluator_ids, row_count)
SELECT config_id, evaluator_ids, count(*) FROM (
    SELECT config_id, array_agg(evaluator_id ORDER BY evaluator_id) AS evaluator_ids
    FROM autopop_evaluationresult WHERE is_latest AND config_id IN (SELECT id FROM autopop_evaluationconfig)
    GROUP BY config_id, row_id
) AS by_row GROUP BY config_id, evaluator_ids
"""
RECOUNT_TALLIES = """
INSERT INTO autopop_tally (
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


def recount_tallies(apps: Any, schema_editor: Any) -> None:
    frozen = apps.get_model("autopop", "RunEvaluator").objects
    runs, evaluators, digests = [], [], []
    for run, evaluator, version, paths in frozen.values_list(
        "run", "version__evaluator", "version", "column_mapping"
    ):
        runs.append(run)
        evaluators.append(evaluator)
        encoded = msgspec.json.encode([version, sorted(paths.items())])
        digests.append(UUID(bytes=hashlib.sha256(encoded).digest()[:16]))
    schema_editor.execute(RECOUNT_TALLIES, [runs, evaluators, digests])


class Migration(migrations.Migration):
    dependencies = [("autopop", "0009_delivery_sent_to")]

    operations = [
        migrations.RunSQL("DELETE FROM autopop_tally"),
        migrations.RemoveConstraint(model_name="tally", name="tally_once"),
        migrations.AddField(
            model_name="tally",
            name="settings_digest",
            field=models.UUIDField(help_text="Of the evaluator version and mapping that made the results."),
        ),
        migrations.AddConstraint(
            model_name="tally",
            constraint=models.UniqueConstraint(
                fields=("config", "evaluator", "hour", "settings_digest"), name="tally_once"
            ),
        ),
        migrations.AddField(
            model_name="configevaluator",
            name="unused_mapping",
            field=autopop.models.base.ExactJSONField(
                blank=True,
                default=dict,
                help_text="Paths of inputs that the evaluator had, in case they come back.",
            ),
        ),
        migrations.AddField(
            model_name="session",
            name="rule_tags",
            field=models.JSONField(
                blank=True,
                help_text="For each tag that only tag rules have set, the results that set it.",
                null=True,
            ),
        ),
        migrations.AlterField(
            model_name="evaluationresult",
            name="is_latest",
            field=models.BooleanField(
                help_text="Of this config and evaluator, on the row's present inputs. Only these are summarised."
            ),
        ),
        migrations.AlterField(
            model_name="evaluationrun",
            name="trigger",
            field=models.CharField(
                choices=[
                    ("auto", "New rows"),
                    ("manual", "By hand"),
                    ("api", "API"),
                    ("retry", "Retry"),
                    ("rescore", "Re-score"),
                ],
                max_length=10,
            ),
        ),
        migrations.RunSQL(WITHDRAW_FORMER_CANDIDATES),
        migrations.RunSQL(RECOUNT_COVERAGE),
        migrations.RunPython(recount_tallies),
        migrations.RunPython(fit_mappings),
    ]
