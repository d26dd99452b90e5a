import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import fence.db.protection
import fence.ids


class Migration(migrations.Migration):
    dependencies = [
        ("fence", "0002_protection"),
    ]

    operations = [
        migrations.CreateModel(
            name="Invitation",
            fields=[
                ("id", models.UUIDField(default=fence.ids.new_id, primary_key=True, serialize=False)),
                ("email", models.TextField(help_text="Empty in an operator's link, which any account may use.")),
                (
                    "role",
                    models.TextField(choices=[("owner", "Owner"), ("reviewer", "Reviewer"), ("auditor", "Auditor")]),
                ),
                ("digest", models.BinaryField(unique=True)),
                ("holder", models.TextField(help_text="Who stands behind it. It lasts only while they are an owner.")),
                ("invited_by", models.TextField()),
                ("created", models.DateTimeField(default=django.utils.timezone.now)),
                ("expires", models.DateTimeField()),
            ],
        ),
        migrations.AddIndex(
            model_name="effect",
            index=models.Index(
                condition=models.Q(("state", "unknown")), fields=["tenant", "id"], name="effect_unknown"
            ),
        ),
        migrations.AddField(
            model_name="invitation",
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
            model_name="invitation",
            constraint=models.UniqueConstraint(fields=("tenant", "email"), name="invitation_once"),
        ),
        migrations.AddConstraint(
            model_name="invitation",
            constraint=models.CheckConstraint(
                condition=models.Q(("role__in", ["owner", "reviewer", "auditor"])), name="invitation_role"
            ),
        ),
        fence.db.protection.isolate("fence_invitation"),
    ]
