import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import fence.ids
from fence.db.protection import isolate


class Migration(migrations.Migration):
    dependencies = [
        ("fence", "0003_invitations"),
    ]

    operations = [
        migrations.CreateModel(
            name="AnalyzerSettings",
            fields=[
                ("id", models.UUIDField(default=fence.ids.new_id, primary_key=True, serialize=False)),
                (
                    "mode",
                    models.TextField(
                        choices=[("default", "Default"), ("own", "Own"), ("off", "Off")], default="default"
                    ),
                ),
                ("base_url", models.TextField(default="")),
                ("model", models.TextField(default="")),
                ("api_key", models.BinaryField(help_text="Encrypted.", null=True)),
                (
                    "daily_budget",
                    models.PositiveIntegerField(help_text="Requests; null for the operator's figure.", null=True),
                ),
            ],
        ),
        migrations.CreateModel(
            name="AnalyzerUsage",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "tenant_id", "day", "own", blank=True, editable=False, primary_key=True, serialize=False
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
                ("day", models.DateField(help_text="UTC.")),
                (
                    "own",
                    models.BooleanField(
                        help_text="Whether the requests went to the tenant's endpoint or the operator's."
                    ),
                ),
                ("requests", models.PositiveIntegerField()),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Finding",
            fields=[
                ("id", models.UUIDField(default=fence.ids.new_id, primary_key=True, serialize=False)),
                ("slot", models.BigIntegerField()),
                (
                    "question",
                    models.UUIDField(help_text="The cache key. Null if the model gave no usable reply.", null=True),
                ),
                ("conclusion", models.TextField(help_text="The model's; empty if it gave none.")),
                (
                    "problem",
                    models.TextField(help_text="Why the comparison was left to a person, whatever the conclusion."),
                ),
                ("likeness", models.TextField()),
                ("model", models.TextField()),
                ("prompt_version", models.PositiveIntegerField()),
                ("cached", models.BooleanField()),
                ("created", models.DateTimeField(default=django.utils.timezone.now)),
            ],
        ),
        migrations.CreateModel(
            name="Proposal",
            fields=[
                ("id", models.UUIDField(default=fence.ids.new_id, primary_key=True, serialize=False)),
                ("tool", models.TextField()),
                ("path", models.TextField()),
                ("role", models.TextField(help_text="One of a policy's lists of fields.")),
                (
                    "state",
                    models.TextField(
                        choices=[("open", "Open"), ("accepted", "Accepted"), ("dismissed", "Dismissed")], default="open"
                    ),
                ),
                (
                    "evidence",
                    models.JSONField(
                        default=list, help_text="The newest {review, source}; the source is person or model."
                    ),
                ),
                ("seen", models.PositiveIntegerField(default=0, help_text="How often it was suggested.")),
                ("created", models.DateTimeField(default=django.utils.timezone.now)),
                ("decided", models.DateTimeField(null=True)),
                ("decided_by", models.TextField(default="")),
                (
                    "policy_version",
                    models.PositiveIntegerField(help_text="The version in force once it was accepted.", null=True),
                ),
            ],
        ),
        migrations.AddField(
            model_name="review",
            name="analysis_lease",
            field=models.DateTimeField(help_text="Until when a worker has it in hand.", null=True),
        ),
        migrations.AddField(
            model_name="review",
            name="analysis_until",
            field=models.DateTimeField(help_text="When the analyzer's one turn ends. Null before it.", null=True),
        ),
        migrations.AddIndex(
            model_name="review",
            index=models.Index(
                condition=models.Q(("state", "analysing")), fields=["tenant", "id"], name="review_analysing"
            ),
        ),
        migrations.AddField(
            model_name="analyzersettings",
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
            model_name="finding",
            name="effect",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="fence.effect",
            ),
        ),
        migrations.AddField(
            model_name="finding",
            name="entry",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="fence.entry",
            ),
        ),
        migrations.AddField(
            model_name="finding",
            name="review",
            field=models.ForeignKey(
                db_index=False, on_delete=django.db.models.deletion.PROTECT, related_name="+", to="fence.review"
            ),
        ),
        migrations.AddField(
            model_name="finding",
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
            model_name="proposal",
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
            model_name="analyzersettings",
            constraint=models.UniqueConstraint(fields=("tenant",), name="analyzer_settings_once"),
        ),
        migrations.AddIndex(
            model_name="finding",
            index=models.Index(fields=["tenant", "question"], name="finding_by_question"),
        ),
        migrations.AddIndex(
            model_name="finding",
            index=models.Index(fields=["tenant", "id"], name="finding_by_tenant"),
        ),
        migrations.AddConstraint(
            model_name="finding",
            constraint=models.UniqueConstraint(fields=("review", "slot"), name="finding_once"),
        ),
        migrations.AddIndex(
            model_name="proposal",
            index=models.Index(fields=["tenant", "id"], name="proposal_by_tenant"),
        ),
        migrations.AddConstraint(
            model_name="proposal",
            constraint=models.UniqueConstraint(fields=("tenant", "tool", "path", "role"), name="proposal_once"),
        ),
        *(isolate(f"fence_{table}") for table in ("analyzersettings", "analyzerusage", "finding", "proposal")),
    ]
