import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import fence.ids
from fence.db.protection import isolate


def _reference(to: str) -> models.ForeignKey:
    return models.ForeignKey(
        db_constraint=False, db_index=False, on_delete=django.db.models.deletion.DO_NOTHING, related_name="+", to=to
    )


class Migration(migrations.Migration):
    dependencies = [("fence", "0014_limit_fills")]

    operations = [
        migrations.AddField(
            model_name="answer",
            name="traces",
            field=models.BinaryField(help_text="Encrypted. They find the call's secrets in its report.", null=True),
        ),
        migrations.CreateModel(
            name="LegalHold",
            fields=[
                ("id", models.UUIDField(default=fence.ids.new_id, primary_key=True, serialize=False)),
                ("created", models.DateTimeField(default=django.utils.timezone.now)),
                ("placed_by", models.TextField()),
                ("tenant", _reference("fence.tenant")),
                ("thread", _reference("fence.thread")),
            ],
            options={"constraints": [models.UniqueConstraint(fields=("tenant", "thread"), name="legalhold_once")]},
        ),
        isolate("fence_legalhold"),
    ]
