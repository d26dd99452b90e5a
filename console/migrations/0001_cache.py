"""The table of Django's database cache, in which every process counts sign-in attempts."""

from django.db import migrations


class Migration(migrations.Migration):
    operations = [
        migrations.RunSQL(
            [
                "CREATE TABLE console_cache (cache_key text PRIMARY KEY, value text NOT NULL, expires timestamptz NOT NULL)",
                "CREATE INDEX console_cache_expires ON console_cache (expires)",
            ],
            "DROP TABLE console_cache",
        )
    ]
