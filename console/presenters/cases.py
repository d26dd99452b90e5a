"""Everything that a person needs to decide one review, or to resolve one effect."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from uuid import UUID

from console.presenters import words
from console.presenters.calls import MaskedCall, Table, side_by_side
from console.presenters.gist import brief, gists_of
from console.presenters.guards import GUARD_REASONS, Guard, guards_in
from console.presenters.reports import Report, reports_on
from console.presenters.votes import awaiting_second
from fence.actions import batches
from fence.actions.policy import proposals
from fence.actors import Actor
from fence.core.arguments.compare import compare
from fence.core.jsontext import Json
from fence.core.policy import Policy
from fence.core.types import DECISIONS, UNDECIDED, Ground, Reason, ReviewState, State, undo_slot
from fence.ledger.entries import payloads
from fence.models import Effect, Proposal, Review, Role, Tenant, Vote
from fence.queries import approvers, decisions, inbox, listings, undos
from fence.queries.decisions import Closing, Word
from fence.store import reads
from fence.vault import vault_of

_MOST_LISTED = 50
_MOST_COMPARED = 5
_BEFORE_A_RUN = (*UNDECIDED, ReviewState.APPROVED)


@dataclass
class EarlierEffect:
    effect: Effect
    state: State
    call: MaskedCall
    brief: str
    context: Json
    relation: str = ""
    table: Table | None = None
    report: Report = field(default_factory=Report)
    proposals: list[Proposal] = field(default_factory=list)  # from a person's word that it did not happen
    foreign: bool = False  # of another conversation than the call under review

    @property
    def if_the_same(self) -> str:
        """What the agent gets for a call that a person says is this action."""
        if self.state is State.COMMITTED and not self.effect.has_result:  # type: ignore[attr-defined]
            return "The agent is told that it is done, and gets no result."
        return words.IF_THE_SAME[self.state]

    @property
    def lacks_result(self) -> bool:
        """Whether a replay would return nothing, and a person could change that."""
        return not self.effect.has_result and self.call.arguments is not None  # type: ignore[attr-defined]


@dataclass
class AbandonedEffect:
    item: EarlierEffect
    status: undos.Status
    why: str
    undo: Effect | None


@dataclass
class EffectCase:
    item: EarlierEffect
    votes: list[Vote]  # that it did not happen, which still wait for a second
    said: list[Word]  # the first votes that it did not happen, from its own page
    reviews: list[tuple[Review, list[Word]]]
    before: EarlierEffect | None = None  # an attempt at the same action, which a person found not to have happened
    said_before: list[Word] = field(default_factory=list)  # like `said`, of that attempt
    undo: Effect | None = None
    undoes: Effect | None = None


@dataclass
class SpentCredential:
    label: str  # as the credential is masked
    path: str
    by: EarlierEffect


@dataclass
class Case:
    review: Review
    call: MaskedCall
    brief: str
    context: Json
    erased: bool
    reasons: list[str]
    earlier: list[EarlierEffect]  # the closest to the held call first
    table: Table | None  # the call alone, if there is nothing to lay beside it
    since: list[EarlierEffect] = field(default_factory=list)  # what may have superseded the closest
    spent: list[SpentCredential] = field(default_factory=list)
    abandoned: list[AbandonedEffect] = field(default_factory=list)  # newest first; empty if no tool has an undo
    undoable: list[EarlierEffect] = field(default_factory=list)  # what "Undo, then run" is for
    guards: list[Guard] = field(default_factory=list)
    takes_two: bool = False
    votes: list[Vote] = field(default_factory=list)
    said: list[Word] = field(default_factory=list)  # the first of two approvals, even if it no longer counts
    decision: Word | None = None
    forker: str | None = None  # who may approve it without a reviewer; see `listings.who_may_fork`
    ran: Effect | None = None  # after the approval
    closing: Closing | None = None
    voted: bool = False  # by the person who is looking
    cannot_approve: str = ""
    teaches: bool = False  # whether a policy proposal can be made from the decision

    @property
    def undecided(self) -> bool:
        return self.review.state_now() in UNDECIDED

    @property
    def why(self) -> list[str]:
        also = {"fork": words.ALSO_REWOUND} if self.reasons[0] != "fork" else {}
        if Ground(Reason.APPROVAL_REQUIRED) not in self.review.shown():
            also["approval_required"] = words.APPROVAL_BY_CONDITION
        told = [also.get(reason) or words.WHY[reason] for reason in self.reasons if reason in words.WHY]
        forgotten = {ground.slot for ground in self.review.shown() if ground.reason is Reason.FORK}
        if any(item.state is State.COMMITTED for item in self.earlier if item.effect.slot in forgotten):
            return told
        return [sentence.replace("really happened", "may have happened") for sentence in told]

    @property
    def doubted(self) -> EarlierEffect | None:
        """The attempt whose outcome the review asks about."""
        return self.earlier[0] if self.review.reason == Reason.OUTCOME_UNKNOWN and self.earlier else None

    @property
    def same_as(self) -> EarlierEffect | None:
        """The effect that a person said the call is the same as."""
        chosen = self.decision.effect if self.decision else None
        return next((item for item in self.earlier if item.effect.id == chosen), None)

    @property
    def closed_because(self) -> str:
        return words.CLOSED.get(self.closing.because if self.closing else "", "Its reasons went away")

    @property
    def when_asked_again(self) -> str:
        return words.ASKED_AGAIN[self.closing.verdict.verdict] if self.closing and self.closing.verdict else ""

    @property
    def state(self) -> str:
        return words.ending(self.review)

    @property
    def first_note(self) -> str:
        """The note of the approval that waits for a second."""
        voters = {vote.name for vote in self.votes}
        return next((word.note for word in reversed(self.said) if word.name in voters), "")

    @property
    def progress(self) -> str:
        """Whether the held call ran. Once a review is over, the same call may have run without it."""
        if self.state == ReviewState.USED:
            return "Ran after approval"
        return "Has not run" if self.review.state_now() in _BEFORE_A_RUN else "Was not run at the time"

    @property
    def bulk(self) -> dict[str, str]:
        """For each decision, why it cannot be given along with others; empty if it can."""
        effects = [item.effect for item in self.earlier]
        return {decision: batches.why_not(decision, self.review, effects) for decision in DECISIONS}

    @property
    def unlisted(self) -> int:
        return len(self.review.slots) - len(self.earlier)


def case_of(actor: Actor, tenant: Tenant, review: Review, tenants_policy: Policy) -> Case:
    """The held call beside the earlier effects that it is held for, and whether `actor` may approve it."""
    tenant_id, grounds = review.tenant_id, review.shown()
    policy = listings.policy_in(review, tenants_policy)
    effects = inbox.earlier_effects(review, _MOST_LISTED)
    content = payloads(tenant_id, [review.entry_id, *(effect.entry_id for effect in effects)])
    payload = content.get(review.entry_id, {})
    profile = reads.open_profile(vault_of(tenant_id), review.profile, review.id)
    proposed = MaskedCall(review.tool, payload.get("arguments"), profile)
    first_reason = {ground.slot: ground.reason for ground in reversed(grounds)}

    def distance(item: EarlierEffect) -> tuple[bool, bool, int]:
        found = compare(item.call.profile, profile, policy.for_tool(review.tool))
        merely_forgotten = first_reason[item.effect.slot] is Reason.FORK
        return merely_forgotten, item.effect.tool != review.tool, len(found.differences) - len(found.ignored)

    earlier = sorted((_earlier(effect, content, policy) for effect in effects), key=distance)
    for item in earlier:
        item.relation = words.RELATION[first_reason[item.effect.slot]]
        item.foreign = batches.is_foreign(item.effect, review)
    for item in earlier[:_MOST_COMPARED]:
        item.table = side_by_side(item.call, proposed, policy)
    _add_reports(tenant_id, earlier[:_MOST_COMPARED])
    case = Case(
        review,
        proposed,
        brief(review.tool, proposed.arguments, policy),
        payload.get("context"),
        not payload,
        list(dict.fromkeys(ground.reason for ground in grounds)),
        earlier,
        None if earlier else side_by_side(None, proposed, policy),
    )
    case.guards = guards_in(payload) if GUARD_REASONS & {*case.reasons} else []
    case.spent = _spent(review, earlier)
    if Reason.SUPERSEDED in case.reasons:
        since = inbox.effects_since(earlier[0].effect, review, _MOST_COMPARED)
        calls = payloads(tenant_id, [effect.entry_id for effect in since])
        case.since = [_earlier(effect, calls, policy) for effect in since]
    unlisted = _add_abandoned(case, policy)
    tell_apart([case, *earlier, *case.since, *unlisted], policy)
    _add_words(case)
    if case.undecided:
        case.forker = listings.who_may_fork(review, tenants_policy)
        _add_approvers(case, actor, tenant)
    else:
        case.ran = decisions.effect_admitted_by(review) if case.state == ReviewState.USED else None
        case.closing = decisions.closing_of(review) if review.state == ReviewState.CLOSED and not case.ran else None
        case.teaches = bool(proposals.lessons_of(review, with_text=True))
    return case


def tell_apart(listed: Sequence[Case | EarlierEffect], policy: Policy) -> None:
    """Gives each of the calls that are shown together a `brief` that sets it apart from the others."""
    gists = gists_of(((item.call.tool, item.call.arguments) for item in listed), policy)
    for item, gist in zip(listed, gists, strict=True):
        item.brief = str(gist)


def _add_abandoned(case: Case, policy: Policy) -> list[EarlierEffect]:
    """Every one is listed, however many, since an undo is chosen for all. Returns those that `case.earlier` lacks."""
    abandoned = undos.abandoned_by(case.review)
    if not any(each.effect.undoable for each in abandoned):
        return []
    tenant_id, items = case.review.tenant_id, {item.effect.slot: item for item in case.earlier}
    others = list(inbox.effects(tenant_id).filter(slot__in={each.effect.slot for each in abandoned} - items.keys()))
    calls = payloads(tenant_id, [effect.entry_id for effect in others])
    unlisted = [_earlier(effect, calls, policy) for effect in others]
    items |= {item.effect.slot: item for item in unlisted}
    case.abandoned = [AbandonedEffect(items[each.effect.slot], each.status, each.why, each.undo) for each in abandoned]
    case.undoable = [items[effect.slot] for effect in undos.undoable(abandoned)]
    return unlisted


def _add_words(case: Case) -> None:
    review = case.review
    said = decisions.on_reviews(review.tenant_id, [review])
    case.said = [word for word in said if not word.decision]
    case.decision = next((word for word in said if word.decision), None)
    if case.doubted:
        case.said = decisions.votes_on(case.doubted.effect)


def _add_approvers(case: Case, actor: Actor, tenant: Tenant) -> None:
    votes = awaiting_second(tenant, [case.review])
    case.takes_two, case.votes = bool(votes), votes.get(case.review.id, [])
    case.voted = any(vote.holder == actor.holder for vote in case.votes)
    if {*approvers.OWNERS_ONLY} & {*case.reasons} and not actor.may(Role.OWNER):
        case.cannot_approve = "Only an owner can override this."
    elif case.voted:
        case.cannot_approve = "You have approved. A second person must agree."


def effect_case(tenant: Tenant, effect: Effect, tenants_policy: Policy) -> EffectCase:
    policy = tenants_policy.for_agent(effect.thread.agent.name)
    item = _earlier(effect, payloads(effect.tenant_id, [effect.entry_id]), policy)
    item.table = side_by_side(None, item.call, policy)
    _add_reports(effect.tenant_id, [item])
    reviews = decisions.reviews_of(effect)
    said = decisions.on_reviews(effect.tenant_id, reviews)
    case = EffectCase(
        item,
        awaiting_second(tenant, [effect]).get(effect.id, []),
        decisions.votes_on(effect),
        [(review, [word for word in said if word.review == review.id]) for review in reviews],
    )
    if effect.is_undo:
        case.undoes = inbox.effects(tenant.id).get(slot=undo_slot(effect.slot))
    case.undo = undos.undo_of(effect) if effect.undoable else None
    if not effect.is_undo and (failed := decisions.attempt_before(effect, policy)):
        case.before = _earlier(failed, {}, policy)
        _add_reports(effect.tenant_id, [case.before])
        case.said_before = decisions.votes_on(failed)
    shown = {word.entry for word in said}
    case.said = [word for word in case.said if word.entry not in shown]
    case.said_before = [word for word in case.said_before if word.entry not in shown]
    return case


def _earlier(effect: Effect, content: dict[UUID, Json], policy: Policy) -> EarlierEffect:
    payload = content.get(effect.entry_id, {})
    profile = reads.open_profile(vault_of(effect.tenant_id), effect.profile, effect.id)
    call = MaskedCall(effect.tool, payload.get("arguments"), profile)
    summary = brief(effect.tool, call.arguments, policy)
    return EarlierEffect(effect, effect.state_now(), call, summary, payload.get("context"))


def _add_reports(tenant_id: UUID, items: list[EarlierEffect]) -> None:
    reports = reports_on(tenant_id, [item.effect for item in items])
    for item in items:
        item.report = reports[item.effect.id]
        if item.state is State.FAILED and item.report.source == "person":
            item.proposals = decisions.proposals_from(item.effect)


def _spent(review: Review, earlier: list[EarlierEffect]) -> list[SpentCredential]:
    """Each reused credential, with the first effect that carried it."""
    by_slot = {item.effect.slot: item for item in earlier}
    first = {g.subject: g.slot for g in reversed(review.shown()) if g.reason is Reason.CREDENTIAL_REUSE}
    paths = inbox.credential_paths(review.tenant_id, first) if first else {}
    return [
        SpentCredential(f"[secret:{digest[:8]}]", paths.get(digest, ""), by_slot[slot])
        for digest, slot in first.items()
        if slot in by_slot
    ]
