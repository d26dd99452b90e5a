"""Manages tenants."""

import argparse
import json

from acrfence_site.cli import startup


def run(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="acrfence-server tenant", description=__doc__)
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    create = actions.add_parser("create", help="make a tenant, and print its id and an owner's token as JSON")
    create.add_argument("name")
    startup.add_data_dir(create)
    options = parser.parse_args(argv)
    with startup.service(options.data_dir):
        from fence.actions.access.tenants import create_tenant

        created = create_tenant(options.name)
        print(json.dumps({"tenant": str(created.tenant.id), "admin_token": created.admin_token}))
    return 0
