from django.db import migrations, models

_BLOCK = models.BigIntegerField(
    db_column="connection", help_text="A digest of the name of the caller's block.", null=True
)
_BY_BLOCK = models.Index(name="answer_by_connection", fields=("block", "slot"), condition=models.Q(block__isnull=False))


class Migration(migrations.Migration):
    dependencies = [("fence", "0015_legal_holds_and_traces")]

    operations = [
        # The column keeps its name, so that the processes of the last release go on working during an upgrade.
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RemoveIndex(model_name="answer", name="answer_by_connection"),
                migrations.RemoveField(model_name="answer", name="connection"),
                migrations.AddField(model_name="answer", name="block", field=_BLOCK),
                migrations.AddIndex(model_name="answer", index=_BY_BLOCK),
            ]
        ),
        migrations.AddField(
            model_name="effect",
            name="ending",
            field=models.TextField(help_text="How its newest attempt ended in doubt.", null=True),
        ),
        migrations.AddField(
            model_name="effect",
            name="own_key",
            field=models.BigIntegerField(help_text="A digest of what the caller wrote for the filled key.", null=True),
        ),
        migrations.AddField(
            model_name="effect",
            name="repeat",
            field=models.UUIDField(help_text="The notice whose `acrfence_repeat` it ran on.", null=True),
        ),
        migrations.AddIndex(
            model_name="effect",
            index=models.Index(name="effect_by_repeat", fields=("repeat",), condition=models.Q(repeat__isnull=False)),
        ),
        migrations.AddIndex(
            model_name="effect",
            index=models.Index(name="effect_forked", fields=("thread",), condition=~models.Q(forked=[])),
        ),
    ]
