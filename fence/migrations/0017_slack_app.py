import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import fence.ids
from fence.db.protection import isolate


class Migration(migrations.Migration):
    dependencies = [
        ("fence", "0016_notices_and_endings"),
    ]

    operations = [
        migrations.CreateModel(
            name="SlackLink",
            fields=[
                ("id", models.UUIDField(default=fence.ids.new_id, primary_key=True, serialize=False)),
                ("slack_user", models.TextField(help_text="WORKSPACE/USER, by Slack's ids.", null=True)),
                ("slack_name", models.TextField(default="")),
                ("code", models.BinaryField(help_text="A digest of the one-time code.", null=True)),
                ("created", models.DateTimeField(default=django.utils.timezone.now)),
            ],
        ),
        migrations.RemoveConstraint(
            model_name="delivery",
            name="delivery_once",
        ),
        migrations.AddField(
            model_name="delivery",
            name="posted",
            field=models.JSONField(help_text="The `channel` and `ts` by which Slack knows the message.", null=True),
        ),
        migrations.AddField(
            model_name="destination",
            name="shows_arguments",
            field=models.BooleanField(db_default=False, default=False, help_text="Whether a Slack app is sent any."),
        ),
        migrations.AddField(
            model_name="destination",
            name="token",
            field=models.BinaryField(help_text="A Slack app's bot token, encrypted.", null=True),
        ),
        migrations.AlterField(
            model_name="delivery",
            name="event",
            field=models.TextField(
                choices=[
                    ("review.waiting", "Waiting"),
                    ("review.decided", "Decided"),
                    ("review.backlog", "Backlog"),
                    ("alert.raised", "Alert"),
                    ("destination.test", "Test"),
                    ("slack.update", "Update"),
                    ("slack.reply", "Reply"),
                ]
            ),
        ),
        migrations.AlterField(
            model_name="destination",
            name="address",
            field=models.BinaryField(help_text="A URL, an email address or a Slack channel's id, encrypted."),
        ),
        migrations.AlterField(
            model_name="destination",
            name="kind",
            field=models.TextField(
                choices=[("webhook", "Webhook"), ("slack", "Slack"), ("email", "Email"), ("slack_app", "Slack app")]
            ),
        ),
        migrations.AlterField(
            model_name="destination",
            name="secret",
            field=models.BinaryField(help_text="A webhook's or a Slack app's signing key, encrypted.", null=True),
        ),
        migrations.AddConstraint(
            model_name="delivery",
            constraint=models.UniqueConstraint(
                condition=models.Q(("event__in", ["review.waiting", "review.decided"])),
                fields=("destination", "review_id", "event"),
                name="delivery_once",
            ),
        ),
        migrations.AddConstraint(
            model_name="destination",
            constraint=models.UniqueConstraint(
                condition=models.Q(("kind", "slack_app")), fields=("tenant",), name="one_slack_app"
            ),
        ),
        migrations.AddField(
            model_name="slacklink",
            name="destination",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="+", to="fence.destination"
            ),
        ),
        migrations.AddField(
            model_name="slacklink",
            name="member",
            field=models.OneToOneField(
                on_delete=django.db.models.deletion.CASCADE, related_name="+", to="fence.member"
            ),
        ),
        migrations.AddField(
            model_name="slacklink",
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
            model_name="slacklink",
            constraint=models.UniqueConstraint(fields=("tenant", "slack_user"), name="slack_user_once"),
        ),
        isolate("fence_slacklink"),
    ]
