from django.contrib.postgres.fields import ArrayField
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("fence", "0018_undos")]

    operations = [
        migrations.AddField(
            model_name="thread",
            name="rewound",
            field=ArrayField(
                models.BigIntegerField(),
                db_default=[],
                default=list,
                help_text="All that a declared restore has ever covered.",
            ),
        ),
    ]
