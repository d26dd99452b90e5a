"""Migration steps that make the database itself keep tenants apart and the ledger unchanged."""

from django.db import migrations


def isolate(table: str, column: str = "tenant_id") -> migrations.RunSQL:
    """Every table that holds a tenant's rows needs this. A data migration must run `across_tenants`."""
    # COALESCE keeps the planner from guessing that hardly any row passes.
    test = f"COALESCE(current_setting('acrfence.tenant', true) IN ({column}::text, '*'), false)"
    return migrations.RunSQL(
        [
            f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
            f"CREATE POLICY tenant_rows ON {table} USING ({test})",
        ],
        [
            f"DROP POLICY tenant_rows ON {table}",
            f"ALTER TABLE {table} DISABLE ROW LEVEL SECURITY, NO FORCE ROW LEVEL SECURITY",
        ],
    )


def append_only(table: str) -> migrations.RunSQL:
    return migrations.RunSQL(
        [
            """CREATE OR REPLACE FUNCTION fence_refuse_change() RETURNS trigger LANGUAGE plpgsql AS
               $$ BEGIN RAISE EXCEPTION USING MESSAGE = TG_TABLE_NAME || ' is append-only',
                                              ERRCODE = 'integrity_constraint_violation'; END $$""",
            f"""CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON {table}
                FOR EACH STATEMENT EXECUTE FUNCTION fence_refuse_change()""",
        ],
        f"DROP TRIGGER append_only ON {table}",
    )
