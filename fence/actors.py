"""Who is acting: a person or token with a role, an agent with a signature, or the service itself."""

from dataclasses import dataclass
from uuid import UUID

from fence.errors import Refused
from fence.models import Member, Role, Token


@dataclass(frozen=True, slots=True)
class Actor:
    tenant_id: UUID
    type: str  # "user", "token" or "system"
    id: str
    name: str
    role: Role
    holder: str  # equal for a person and every token that traces back to them
    slack_user: str = ""  # "WORKSPACE/USER", if the person acts through Slack

    @classmethod
    def of_member(cls, member: Member) -> "Actor":
        user = member.user
        name = user.email or user.get_username()
        return cls(member.tenant_id, "user", str(user.pk), name, Role(member.role), f"user:{user.pk}")

    @classmethod
    def of_token(cls, token: Token) -> "Actor":
        return cls(token.tenant_id, "token", str(token.id), token.name, Role(token.role), token.holder)

    @classmethod
    def system(cls, tenant_id: UUID, name: str) -> "Actor":
        return cls(tenant_id, "system", name, name, Role.OWNER, "system")

    def may(self, role: Role) -> bool:
        return Role.values.index(self.role) <= Role.values.index(role)

    def require(self, role: Role, to: str) -> None:
        if not self.may(role):
            raise Refused(403, "forbidden", f"It takes the {role} role to {to}; yours is {self.role}.")

    def describe(self) -> dict[str, str]:
        return {"type": self.type, "id": self.id, "name": self.name}


@dataclass(frozen=True, slots=True)
class Attested:
    """An agent, with its signature over the request at hand."""

    tenant_id: UUID
    agent_id: UUID
    name: str
    key_id: UUID
    attestation: str
    body_sha256: str

    def describe(self) -> dict[str, str]:
        return {"type": "agent", "id": str(self.agent_id), "name": self.name}
