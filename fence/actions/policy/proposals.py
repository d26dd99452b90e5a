"""Proposing policy from findings and reviewers' decisions, and accepting or dismissing what was proposed."""

import json
import re
from copy import deepcopy
from uuid import UUID

from django.utils import timezone

from fence.actions.policy.policies import set_policy
from fence.actors import Actor
from fence.analyzer.lessons import Lesson, Pair, lesson_of_error
from fence.core import limits
from fence.core.arguments import paths, policy_paths
from fence.core.arguments.profile import Field, is_prose
from fence.core.jsontext import Json
from fence.core.learning.rule_warnings import SWALLOWS_PROSE
from fence.core.outcomes import Cause
from fence.core.policy import Policy
from fence.core.types import Reason, ReviewState, State
from fence.db.scope import acting_for, transaction_for
from fence.errors import Refused, conflict
from fence.ledger import entries
from fence.ledger.kinds import EntryKind
from fence.models import Effect, Proposal, Review, Role, Ruling
from fence.queries import inbox, listings
from fence.queries.setup import policy_version
from fence.store import reads
from fence.vault import vault_of

_State = Proposal.State
_GLOB = re.compile(r"[*?\[]")


def propose_from_review(actor: Actor, review_id: str | UUID) -> list[Proposal]:
    """The proposals that rest on this review, with any more that its decision supports. There may be none."""
    actor.require(Role.REVIEWER, "propose policy")
    with transaction_for(actor.tenant_id):
        review = listings.one(Review.objects.of(actor.tenant_id), review_id, "review")
        learn_from_decision(actor, review, with_text=True)
        resting = Proposal.objects.of(actor.tenant_id).filter(evidence__contains=[{"review": str(review.id)}])
        return list(resting.order_by("id"))


def learn_from_decision(actor: Actor, review: Review, *, with_text: bool = False) -> None:
    """Proposes what a person's decision on this review teaches. Call it inside a transaction."""
    propose(actor, review, lessons_of(review, with_text=with_text), "person")


def learn_from_failure(actor: Actor, effect: Effect) -> None:
    """Proposes that errors like this effect's count as failed, as a person found it to be. Inside a transaction."""
    reports = [found for found in inbox.reports(effect.tenant_id, [effect]) if found[0].kind == EntryKind.OUTCOME]
    for entry, payload in reports[-1:]:
        data = json.loads(bytes(entry.body))["data"]
        lesson = lesson_of_error(Cause(**data.get("cause", {}), message=payload.get("message", "")))
        if lesson and data["outcome"] == State.UNKNOWN:
            asked = Review.objects.of(effect.tenant_id).filter(
                thread_id=effect.thread_id, reason=Reason.OUTCOME_UNKNOWN, slots=[effect.slot]
            )
            newest = asked.order_by("-id").values_list("id", flat=True).first()
            review = {"review": str(newest)} if newest else {}
            _add(actor, effect.tool, {lesson}, {"effect": str(effect.id), **review, "source": "person"})


def lessons_of(review: Review, *, with_text: bool) -> set[Lesson]:
    """`replay` says that the calls are the same; approving an unsure call, that they are not."""
    same = review.state == ReviewState.REPLAYED
    if same:
        said = Ruling.objects.of(review.tenant_id).filter(review=review, by_person=True)
        slots = list(said.values_list("slot", flat=True))
    elif review.decided and review.state != ReviewState.DENIED:
        slots = [g.slot for g in review.shown() if g.reason is Reason.UNSURE and g.slot][: limits.ANALYSED_EFFECTS]
    else:
        slots = []
    if not slots:
        return set()
    vault, rules = (
        vault_of(review.tenant_id),
        listings.policy_in(review, listings.current_policy(review.tenant_id)).for_tool(review.tool),
    )
    proposed = reads.open_profile(vault, review.profile, review.id)
    earlier = Effect.objects.of(review.tenant_id).filter(slot__in=slots, tool=review.tool)
    lessons: set[Lesson] = set()
    for effect_id, encrypted in earlier.values_list("id", "profile"):
        pair = Pair(reads.open_profile(vault, encrypted, effect_id), proposed, rules)
        lessons |= pair.from_decision(same=same, with_text=with_text)
    return lessons


def propose(actor: Actor, review: Review, lessons: set[Lesson], source: str) -> None:
    """Call it inside a transaction."""
    _add(actor, review.tool, lessons, {"review": str(review.id), "source": source})


def _add(actor: Actor, tool: str, lessons: set[Lesson], evidence: dict[str, str]) -> None:
    """A repeat adds to the evidence, and does not bring back what an owner dismissed."""
    if _GLOB.search(tool) or not tool.isprintable():  # policy would read the name as other tools' too
        return
    rows = Proposal.objects.of(actor.tenant_id)
    for path, role in sorted(lessons):  # sorted, so that two reviews cannot deadlock on these rows
        known = rows.filter(tool=tool, path=path, role=role).exists()
        if not known and rows.filter(state=_State.OPEN).count() >= limits.OPEN_PROPOSALS:
            continue
        proposal, created = rows.select_for_update().get_or_create(
            tenant_id=actor.tenant_id, tool=tool, path=path, role=role
        )
        if evidence in proposal.evidence:
            continue
        proposal.evidence = [*proposal.evidence, evidence][-limits.PROPOSAL_EVIDENCE :]
        proposal.seen += 1
        rules = listings.current_policy(actor.tenant_id).tools.get(tool, {})
        reopened = proposal.state == _State.ACCEPTED and proposal.item not in rules.get(role, ())
        if reopened:
            proposal.state, proposal.policy_version = _State.OPEN, None
            proposal.decided, proposal.decided_by = None, ""
        proposal.save()
        if created or reopened:
            _enter(actor, proposal)


def accept_proposal(actor: Actor, proposal_id: str | UUID) -> Proposal:
    """Puts a new policy version in force. A dismissed proposal may still be accepted. Call it outside a transaction."""
    actor.require(Role.OWNER, "accept a proposal")
    with acting_for(actor.tenant_id):
        proposal = listings.one(Proposal.objects.of(actor.tenant_id), proposal_id, "proposal")
        current = policy_version(actor.tenant_id)
    if proposal.state == _State.ACCEPTED:
        raise _already_decided(proposal)
    before, version = (json.loads(current.document), current.version) if current else ({"tools": {}}, 0)
    # The policy changes in a transaction of its own. After a crash between the two, accepting again finds it done.
    if (document := with_proposal(before, proposal)) != before:
        with acting_for(actor.tenant_id):
            if refusal := obstacle_to(proposal, listings.policy_by_id(actor.tenant_id, current and current.id)):
                raise refusal
        version = set_policy(actor, document, replaces=version).version
    with transaction_for(actor.tenant_id):
        proposal = Proposal.objects.of(actor.tenant_id).select_for_update().get(id=proposal.id)
        if proposal.state != _State.ACCEPTED:
            proposal.policy_version = version
            _decide(actor, proposal, _State.ACCEPTED)
        return proposal


def with_proposal(document: Json, proposal: Proposal) -> Json:
    """A copy of a policy, with the proposed rule added and nothing removed."""
    changed = deepcopy(document)
    listed = changed["tools"].setdefault(proposal.tool, {}).setdefault(proposal.role, [])
    if proposal.item not in listed:
        listed.append(proposal.item)
    return changed


def obstacle_to(proposal: Proposal, policy: Policy) -> Refused | None:
    """Why the proposal cannot be accepted under this policy, if it cannot."""
    rules = policy.for_tool(proposal.tool)
    if proposal.is_about_error or proposal.path in getattr(rules, proposal.role):
        return None
    fields = _fields_of(proposal)
    for path in (proposal.path, *fields):
        said = policy_paths.place(rules, path)
        if said.role.compared_as is not None or said.inside:
            detail = "Policy has had a rule for this field since it was proposed, and a proposal never replaces one."
            return conflict("stale_proposal", detail)
    if proposal.role == "volatile" and any(map(is_prose, fields.values())):
        return conflict("would_swallow", f"This field holds prose. {SWALLOWS_PROSE}")
    return None


def _fields_of(proposal: Proposal) -> dict[str, Field]:
    """The proposed field in the newest call that suggested it. A list has one for each element."""
    newest = [evidence["review"] for evidence in proposal.evidence[-1:]]
    review = Review.objects.of(proposal.tenant_id).filter(id__in=newest).only("profile").first()
    fields = reads.open_profile(vault_of(proposal.tenant_id), review.profile, review.id).fields if review else {}
    return {path: field for path, field in fields.items() if paths.without_indexes(path) == proposal.path}


def dismiss_proposal(actor: Actor, proposal_id: str | UUID) -> Proposal:
    actor.require(Role.OWNER, "dismiss a proposal")
    with transaction_for(actor.tenant_id):
        proposal = listings.one(Proposal.objects.of(actor.tenant_id).select_for_update(), proposal_id, "proposal")
        if proposal.state != _State.OPEN:
            raise _already_decided(proposal)
        _decide(actor, proposal, _State.DISMISSED)
        return proposal


def _already_decided(proposal: Proposal) -> Exception:
    return conflict("already_decided", f"{proposal.decided_by} has already {proposal.state} this proposal.")


def _decide(actor: Actor, proposal: Proposal, state: str) -> None:
    proposal.state, proposal.decided, proposal.decided_by = state, timezone.now(), actor.name
    proposal.save()
    _enter(actor, proposal)


def _enter(actor: Actor, proposal: Proposal) -> None:
    data = {"proposal": proposal.id, "tool": proposal.tool, "role": proposal.role, "state": str(proposal.state)}
    entries.append(actor, EntryKind.PROPOSAL, data | {"version": proposal.policy_version}, {"path": proposal.path})
