import django.db.models.deletion
import django.db.models.functions.datetime
from django.db import migrations, models

import fence.ids
from fence.db.protection import isolate


class Migration(migrations.Migration):
    dependencies = [
        ("fence", "0013_packed_entries"),
    ]

    operations = [
        migrations.AddField(
            model_name="review",
            name="amounts",
            field=models.JSONField(
                db_default={}, default=dict, help_text="By path, what its approvers stated for a limit."
            ),
        ),
        migrations.AddField(
            model_name="tenant",
            name="exported",
            field=models.UUIDField(
                help_text="The entry of the newest whole bundle that was sent to its end.", null=True
            ),
        ),
        migrations.CreateModel(
            name="Uncounted",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "tenant_id", "counter", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("counter", models.BigIntegerField()),
                ("effects", models.IntegerField()),
                (
                    "newest",
                    models.DateTimeField(
                        help_text="When the last of them started. A period that begins later lacks none."
                    ),
                ),
                (
                    "tenant",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="fence.tenant",
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Fill",
            fields=[
                ("id", models.UUIDField(default=fence.ids.new_id, primary_key=True, serialize=False)),
                ("counter", models.BigIntegerField(help_text="A digest of `Limit.counter`.")),
                ("created", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                (
                    "holder",
                    models.UUIDField(
                        help_text="Names the lease, so that a worker notices when it has lost it.", null=True
                    ),
                ),
                ("lease_until", models.DateTimeField()),
                (
                    "tenant",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="fence.tenant",
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("tenant", "counter"), name="fill_once")],
            },
        ),
        isolate("fence_fill"),
        isolate("fence_uncounted"),
    ]
