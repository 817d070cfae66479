from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("autopop", "0026_dataset_help"),
    ]

    operations = [
        migrations.AddField(
            model_name="provider",
            name="is_builtin",
            field=models.BooleanField(default=False, editable=False),
        ),
        # The demo's providers had these addresses. `autopop up` gives them their new ones.
        migrations.RunSQL(
            """UPDATE autopop_provider SET is_builtin = true WHERE base_url IN
            ('https://scripted-judge.invalid/v1', 'https://made-up-shop-bot.invalid/chat')""",
            migrations.RunSQL.noop,
        ),
    ]
