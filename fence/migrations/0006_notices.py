import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import fence.ids
from fence.db.protection import isolate


class Migration(migrations.Migration):
    dependencies = [
        ("fence", "0005_audit"),
    ]

    operations = [
        migrations.CreateModel(
            name="Destination",
            fields=[
                ("id", models.UUIDField(default=fence.ids.new_id, primary_key=True, serialize=False)),
                ("kind", models.TextField(choices=[("webhook", "Webhook"), ("slack", "Slack"), ("email", "Email")])),
                ("name", models.TextField()),
                ("address", models.BinaryField(help_text="A URL or an email address, encrypted.")),
                ("secret", models.BinaryField(help_text="A webhook's signing key, encrypted.", null=True)),
                (
                    "old_secret",
                    models.BinaryField(help_text="The one before it, which also signs for a while.", null=True),
                ),
                ("rotated", models.DateTimeField(null=True)),
                ("paused", models.BooleanField(default=False)),
                ("created", models.DateTimeField(default=django.utils.timezone.now)),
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
        ),
        migrations.CreateModel(
            name="Delivery",
            fields=[
                ("id", models.UUIDField(default=fence.ids.new_id, primary_key=True, serialize=False)),
                (
                    "event",
                    models.TextField(
                        choices=[
                            ("review.waiting", "Waiting"),
                            ("review.backlog", "Backlog"),
                            ("destination.test", "Test"),
                        ]
                    ),
                ),
                ("review_id", models.UUIDField(null=True)),
                ("agent_id", models.UUIDField(null=True)),
                (
                    "data",
                    models.JSONField(
                        default=dict, help_text="What the notice says, so that every attempt says the same."
                    ),
                ),
                (
                    "state",
                    models.TextField(
                        choices=[
                            ("pending", "Pending"),
                            ("delivered", "Delivered"),
                            ("failed", "Failed"),
                            ("dropped", "Dropped"),
                        ],
                        default="pending",
                    ),
                ),
                ("created", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "due",
                    models.DateTimeField(
                        default=django.utils.timezone.now, help_text="When to try next; in hand, when the lease ends."
                    ),
                ),
                ("in_hand", models.BooleanField(default=False)),
                ("attempts", models.PositiveSmallIntegerField(default=0)),
                ("attempted", models.DateTimeField(null=True)),
                ("detail", models.TextField(default="", help_text="How the last attempt ended, in our own words.")),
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
                (
                    "destination",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="fence.destination",
                    ),
                ),
            ],
        ),
        migrations.AddConstraint(
            model_name="destination",
            constraint=models.UniqueConstraint(fields=("tenant", "name"), name="destination_name"),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(fields=["tenant", "id"], name="delivery_by_tenant"),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(fields=["destination", "event", "created"], name="delivery_by_event"),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(
                condition=models.Q(("state", "pending")), fields=["tenant", "due"], name="delivery_pending"
            ),
        ),
        migrations.AddConstraint(
            model_name="delivery",
            constraint=models.UniqueConstraint(fields=("destination", "review_id"), name="delivery_once"),
        ),
        isolate("fence_destination"),
        isolate("fence_delivery"),
    ]
