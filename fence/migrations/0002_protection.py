from django.db import migrations

from fence.db.protection import append_only, isolate

TABLES = "agent agentkey answer claim effect entry link member payload policyversion review ruling thread token unsealed vote"


class Migration(migrations.Migration):
    dependencies = (("fence", "0001_initial"),)

    operations = (
        isolate("fence_tenant", "id"),
        *(isolate(f"fence_{table}") for table in TABLES.split()),
        append_only("fence_entry"),
        append_only("fence_link"),
        append_only("fence_policyversion"),
    )
