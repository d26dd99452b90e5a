"""Bearer tokens. Only their digests are stored."""

import secrets
from dataclasses import dataclass
from hashlib import sha256
from uuid import UUID

from django.utils import timezone

from fence.actions.access.last_use import note_use
from fence.actions.tenant_lock import lock_owners
from fence.actors import Actor
from fence.db.scope import across_tenants, transaction_for
from fence.errors import conflict
from fence.ids import new_id
from fence.ledger import entries
from fence.ledger.kinds import EntryKind
from fence.models import Member, Role, Token
from fence.names import check_name
from fence.queries import listings

_PREFIX = "acrf1_"


@dataclass(frozen=True)
class NewToken:
    token: Token
    secret: str


def create_token(actor: Actor, name: str, role: Role) -> NewToken:
    actor.require(Role.OWNER, "create a token")
    secret, token_id = _PREFIX + secrets.token_urlsafe(32), new_id()
    holder = f"token:{token_id}" if actor.type == "system" else actor.holder
    with transaction_for(actor.tenant_id):
        lock_owners(actor.tenant_id)
        token = Token.objects.create(
            id=token_id, tenant_id=actor.tenant_id, name=check_name(name, "name"), role=role,
            digest=_digest(secret), holder=holder,
        )  # fmt: skip
        _enter(actor, token, "created")
    return NewToken(token, secret)


def revoke_token(actor: Actor, token_id: str | UUID) -> Token:
    actor.require(Role.OWNER, "revoke a token")
    with transaction_for(actor.tenant_id):
        lock_owners(actor.tenant_id)
        token = listings.one(Token.objects.of(actor.tenant_id), token_id, "token")
        revoke(actor, token)
        _check_an_owner_remains(actor.tenant_id)
        return token


def revoke(actor: Actor, token: Token) -> None:
    if token.revoked is None:
        token.revoked = timezone.now()
        token.save(update_fields=["revoked"])
        _enter(actor, token, "revoked")


def find_token(secret: str) -> Token | None:
    with across_tenants():
        token = Token.objects.everywhere().filter(digest=_digest(secret), revoked=None).first()
    if token:
        note_use(Token, token.tenant_id, token.id)
    return token


def _check_an_owner_remains(tenant_id: UUID) -> None:
    tokens, members = Token.objects.of(tenant_id).filter(revoked=None), Member.objects.of(tenant_id)
    if not (tokens.filter(role=Role.OWNER).exists() or members.filter(role=Role.OWNER).exists()):
        raise conflict("last_owner", "That would leave the tenant without an owner. Add another owner first.")


def _digest(secret: str) -> bytes:
    # 256 random bits need no slow hash.
    return sha256(secret.encode("utf-8", "surrogatepass")).digest()


def _enter(actor: Actor, token: Token, action: str) -> None:
    data = {"action": action, "token": token.id, "name": token.name, "role": str(token.role)}
    entries.append(actor, EntryKind.TOKEN, data)
