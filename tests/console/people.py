"""Tenants with people in them, signed in without the cost of hashing a password."""

import re
import secrets
from dataclasses import dataclass

from allauth.account.models import EmailAddress
from django.contrib.auth.models import User
from django.test import Client

from fence.actions.access.members import add_member
from fence.actors import Actor
from fence.models import Member
from tests.support.wire import Admin


@dataclass
class Person:
    user: User
    member: Member
    client: Client  # signed in, and served by this process

    @property
    def email(self):
        return self.user.email

    @property
    def actor(self):
        return Actor.of_member(self.member)


def address(name="person"):
    return f"{name}-{secrets.token_hex(3)}@example.com"


class Tab(Client):
    """Like a browser tab, it keeps to one tenant: `get("/inbox")` asks for that tenant's inbox."""

    tenant_id = None

    def generic(self, method, path, *rest, **options):
        if self.tenant_id and not re.match(r"/($|t/|accounts/|tenants|join|api/|static/)|http", path):
            path = f"/t/{self.tenant_id}{path}"
        return super().generic(method, path, *rest, **options)


def new_client():
    """Each has an address of its own, so that one test's attempts do not count against another's."""
    return Tab(headers={"Host": "localhost"}, REMOTE_ADDR="10." + ".".join(map(str, secrets.token_bytes(3))))


class Team:
    """A new tenant. `admin` holds its owner's token."""

    def __init__(self):
        self.admin = Admin.of_new_tenant()
        self.id = self.admin.tenant_id

    def url(self, path):
        return f"/t/{self.id}{path}"

    def person(self, role="owner", user=None):
        if user is None:
            user = User.objects.create_user(secrets.token_hex(8), address(role))
            EmailAddress.objects.create(user=user, email=user.email, primary=True)
        member = add_member(Actor.system(self.id, "operator"), user, role)
        client = new_client()
        client.force_login(user)
        client.tenant_id = self.id
        return Person(user, member, client)
