"""Prints one-time links into the console, for when there is no mail server or nobody left to send one."""

import argparse

from acrfence_site.cli import startup
from acrfence_site.config.errors import SetupError


def run(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="acrfence-server account", description=__doc__)
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    invite = actions.add_parser("invite", help="print a link with which one person becomes an owner of a tenant")
    invite.add_argument("--tenant", help="its id or name; needed if there are several")
    invite.add_argument("--email", default="", help="the only address that may use the link")
    invite.set_defaults(action=_invite)
    reset = actions.add_parser("reset", help="print a link with which a person chooses a new password")
    reset.add_argument("email")
    reset.add_argument("--account", type=int, help="its number; needed if several accounts have the address")
    reset.add_argument("--remove-two-factor", action="store_true", help="for someone who has lost their authenticator")
    reset.set_defaults(action=_reset)
    for action in actions.choices.values():
        startup.add_data_dir(action)
    options = parser.parse_args(argv)
    with startup.service(options.data_dir):
        print(options.action(options))
    return 0


def _invite(options: argparse.Namespace) -> str:
    from fence.actions.access.invitations import invite
    from fence.actors import Actor
    from fence.db.scope import across_tenants
    from fence.models import Role, Tenant

    with across_tenants():
        tenants = list(Tenant.objects.filter(closed=None).order_by("id").values_list("id", "name"))
    chosen = [key for key, name in tenants if str(key) == options.tenant]
    chosen = chosen or [key for key, name in tenants if options.tenant in (None, name)]
    if not chosen:
        raise SetupError("There is no such tenant. `acrfence-server tenant create NAME` makes one.")
    if len(chosen) > 1:
        listed = "".join(f"\n  {key}  {name}" for key, name in [t for t in tenants if t[0] in chosen][:20])
        raise SetupError(f"{len(chosen)} tenants fit. Choose one with --tenant ID:{listed}")
    return invite(Actor.system(chosen[0], "operator"), options.email, Role.OWNER).url


def _reset(options: argparse.Namespace) -> str:
    from allauth.account.forms import default_token_generator
    from allauth.account.utils import user_pk_to_url_str
    from allauth.mfa.models import Authenticator
    from django.contrib.auth.models import User

    from console.accounts.adapters import reset_url
    from console.accounts.addresses import is_verified

    found = User.objects.filter(email=options.email.strip().lower()).order_by("pk")
    users = [user for user in found if options.account in (None, user.pk)]
    if not users:
        raise SetupError(f"No {'such ' if found else ''}account has the address {options.email}.")
    if len(users) > 1:
        state = {user: "verified" if is_verified(user) else "not verified" for user in users}
        listed = "".join(f"\n  {user.pk}  made {user.date_joined:%Y-%m-%d %H:%M} UTC, {state[user]}" for user in users)
        raise SetupError(f"{len(users)} accounts have this address. Choose one with --account NUMBER:{listed}")
    [user] = users
    if options.remove_two_factor:
        Authenticator.objects.filter(user=user).delete()
    return reset_url(f"{user_pk_to_url_str(user)}-{default_token_generator.make_token(user)}")
