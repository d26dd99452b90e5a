import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

from fence.db.protection import append_only, isolate


class Migration(migrations.Migration):
    dependencies = [
        ("fence", "0004_analyzer"),
    ]

    operations = [
        migrations.CreateModel(
            name="Checkpoint",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("size", models.BigIntegerField()),
                ("note", models.TextField()),
                ("signed", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "fault",
                    models.TextField(
                        default="", help_text="Why the tree cannot grow, if what is stored has been altered."
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="CheckpointKey",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.TextField(help_text="The public half, as a signed-note verifier key.")),
                (
                    "wrapped_seed",
                    models.BinaryField(help_text="Encrypted with the master key. Null once retired.", null=True),
                ),
                ("handover", models.TextField()),
                ("created", models.DateTimeField(default=django.utils.timezone.now)),
            ],
        ),
        migrations.CreateModel(
            name="Node",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "tenant_id", "start", "level", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("start", models.BigIntegerField()),
                ("level", models.SmallIntegerField()),
                ("hash", models.BinaryField()),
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
            name="Tally",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "tenant_id", "name", "labels", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("name", models.TextField()),
                ("labels", models.TextField(help_text="The labels' values, separated by spaces.")),
                ("value", models.FloatField()),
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
        migrations.AddField(
            model_name="tenant",
            name="erased_before",
            field=models.DateTimeField(help_text="No payload is older, so a sweep need not look there.", null=True),
        ),
        migrations.AddField(
            model_name="tenant",
            name="retention_days",
            field=models.PositiveIntegerField(help_text="The age at which payloads are erased.", null=True),
        ),
        migrations.AddIndex(
            model_name="entry",
            index=models.Index(condition=models.Q(("kind", "key")), fields=["tenant", "id"], name="entry_keys"),
        ),
        migrations.AddField(
            model_name="checkpoint",
            name="tenant",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="fence.tenant",
            ),
        ),
        migrations.AddField(
            model_name="checkpointkey",
            name="tenant",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="fence.tenant",
            ),
        ),
        migrations.AddConstraint(
            model_name="checkpoint",
            constraint=models.UniqueConstraint(fields=("tenant",), name="checkpoint_once"),
        ),
        migrations.AddIndex(
            model_name="checkpointkey",
            index=models.Index(fields=["tenant", "id"], name="checkpointkey_by_tenant"),
        ),
        *(isolate(f"fence_{table}") for table in ("checkpoint", "checkpointkey", "node", "tally")),
        append_only("fence_node"),
    ]
