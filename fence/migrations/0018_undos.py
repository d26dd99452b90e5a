from django.contrib.postgres.fields import ArrayField
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("fence", "0017_slack_app")]

    operations = [
        migrations.AddField(
            model_name="effect",
            name="undoable",
            field=models.BooleanField(db_default=False, help_text="Its tool had an undo."),
        ),
        migrations.AddField(
            model_name="review",
            name="undo",
            field=ArrayField(
                models.BigIntegerField(), db_default=[], default=list, help_text="What its approvers chose to undo."
            ),
        ),
        migrations.AddField(
            model_name="review",
            name="undo_tried",
            field=models.BigIntegerField(null=True, help_text="The last of those whose undo was asked for."),
        ),
    ]
