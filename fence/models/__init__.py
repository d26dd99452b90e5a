from fence.models.analyzer import AnalyzerSettings, AnalyzerUsage, Finding, Proposal
from fence.models.announcements import Announcement
from fence.models.audit import Checkpoint, CheckpointKey, LegalHold, Node, Tally
from fence.models.effects import Answer, Claim, Effect, Thread
from fence.models.guards import Charge, Fill, Pause, Uncounted
from fence.models.invitations import Invitation
from fence.models.learning import AgentBaseline, Alert, LearningProgress, SeenTool
from fence.models.ledger import Entry, Link, Payload, Unsealed
from fence.models.notices import Delivery, Destination, SlackLink
from fence.models.policies import PolicyVersion
from fence.models.reviews import Review, Ruling, Vote
from fence.models.tenants import Agent, AgentKey, Member, Role, Tenant, Token

__all__ = [
    "Agent",
    "AgentBaseline",
    "AgentKey",
    "Alert",
    "AnalyzerSettings",
    "AnalyzerUsage",
    "Announcement",
    "Answer",
    "Charge",
    "Checkpoint",
    "CheckpointKey",
    "Claim",
    "Delivery",
    "Destination",
    "Effect",
    "Entry",
    "Fill",
    "Finding",
    "Invitation",
    "LearningProgress",
    "LegalHold",
    "Link",
    "Member",
    "Node",
    "Pause",
    "Payload",
    "PolicyVersion",
    "Proposal",
    "Review",
    "Role",
    "Ruling",
    "SeenTool",
    "SlackLink",
    "Tally",
    "Tenant",
    "Thread",
    "Token",
    "Uncounted",
    "Unsealed",
    "Vote",
]
