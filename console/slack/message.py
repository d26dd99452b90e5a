"""A review as a message, with the decisions that may be made from it.

A click is checked against the message as it would be drawn at that moment, so each rule about buttons is here alone.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from hashlib import sha256
from uuid import UUID

from slack_sdk.models.blocks import ActionsBlock, Block, ButtonElement, ConfirmObject, HeaderBlock

from console.presenters import cases, words
from console.presenters.cases import Case
from console.slack import evidence
from console.slack.blocks import fit, link, name, plain, section
from fence.actions.review_decisions import Choice
from fence.actors import Actor
from fence.core.types import Reason
from fence.models import Destination, Tenant
from fence.queries import inbox, listings, undos
from fence.queries.undos import Abandoned, Status

_TOO_LARGE = "This call is too large to show whole here, so it is decided in the console."
_IN_THE_CONSOLE = {
    Reason.CREDENTIAL_REUSE: "A spent credential is overridden only in the console.",
    Reason.LEDGER_ROLLBACK: "A rollback of the ledger is cleared only in the console.",
}
_UNDO = "Undo, then run"
_UNDO_IN_THE_CONSOLE = f"In the console, “{_UNDO}” can undo an earlier action first."
_IF_UNDONE = "Each action that is shown as one that can be undone is undone first. If that fails, the call stays held."
_IF_NOT_UNDONE = "The call runs, and nothing is undone."
_IF_IT_HAPPENED = "Check the target system first. The agent gets no result unless you give one in the console."
_IF_IT_DID_NOT = "Check the target system first, and that the first attempt cannot still finish."


@dataclass(frozen=True)
class Button:
    label: str
    choice: Choice
    style: str | None = None
    warning: str = ""  # to confirm first

    @property
    def action_id(self) -> str:
        return "undo" if self.choice.undo else f"{self.choice.decision} {self.choice.effect or ''}".strip()


@dataclass(frozen=True)
class Message:
    text: str  # for a notification. Slack reads it as markup, so it has only our own words.
    blocks: list[Block]
    case: Case
    undo_plan: str  # changes with what can be undone or has been, which the review's fingerprint does not cover
    buttons: list[Button] = field(default_factory=list)


def draw(app: Destination, review_id: str | UUID) -> Message:
    """Once a review has ended its message has no arguments, so none outlasts an erasure by staying in Slack."""
    tenant = Tenant.objects.get(id=app.tenant_id)
    review = listings.one(inbox.reviews(tenant.id), review_id, "review")
    policy = listings.policy_by_id(tenant.id, tenant.policy_id)
    case = cases.case_of(Actor.system(tenant.id, "slack"), tenant, review, policy)
    title = ", ".join(words.label(reason).text for reason in case.reasons[:3])
    text = f"{title}: {'a call is waiting' if case.undecided else words.label(case.state).text.lower()}"
    head = [HeaderBlock(text=plain(title)), section(*_summary(tenant, case))]
    abandoned = undos.abandoned_by(review) if case.undecided else []
    plan = _digest(abandoned)
    status: list[Block] = [section(line) for line in _status(case)]
    undo_elsewhere = [section(_UNDO_IN_THE_CONSOLE)] if undos.undoable(abandoned) else []
    to_console = link(listings.review_url(review.id), "Open the review")
    if not (case.undecided and app.shows_arguments):
        return Message(text, [*head, *undo_elsewhere, *status, to_console], case, plan)
    if evidence.is_complete(case):
        buttons, left_out = _buttons(case, abandoned)
        notes = [section(note) for note in left_out]
        if not any(button.choice.undo for button in buttons):
            notes += undo_elsewhere
        actions = _actions(buttons, f"{review.id} {review.fingerprint} {plan}")
        blocks = [*head, *evidence.blocks_of(case, abandoned), *notes, *status, actions, to_console]
        if fit(blocks):
            return Message(text, blocks, case, plan, buttons)
    return Message(text, [*head, section(_TOO_LARGE), *undo_elsewhere, *status, to_console], case, plan)


def _digest(abandoned: list[Abandoned]) -> str:
    fates = [f"{each.effect.id} {each.status}" for each in abandoned if each.status is not Status.STANDS]
    return sha256(" ".join(fates).encode()).hexdigest()


def _summary(tenant: Tenant, case: Case) -> list[str]:
    who = f"Agent {name(case.review.thread.agent.name)} of {name(tenant.name)}"
    if not case.undecided:
        return [f"{who} wanted to call {name(case.review.tool)}."]
    return [f"{who} wants to call {name(case.review.tool)}.", " ".join(case.why)]


def _status(case: Case) -> Iterator[str]:
    if not case.undecided:
        by = f" Decided by {name(case.decision.name)}." if case.decision else ""
        first = f" The first approval was by {name(case.said[-1].name)}." if case.decision and case.said else ""
        yield f"{words.label(case.state).text}.{by}{first}"
        if case.decision and case.review.undo:
            yield f"“{_UNDO}” was chosen. The review says what has been undone."
        return
    if case.votes:
        said = "says that it did not happen" if case.doubted else "has approved"
        if case.review.undo:
            said = f"has chosen “{_UNDO}”"
        yield f"{name(case.votes[0].name)} {said}. A second person must agree."
    elif case.takes_two:
        yield "Approving takes two people."
    if inbox.pauses_over(case.review):
        yield "A pause covered this call when the message was drawn. Approving does not lift a pause."


def _buttons(case: Case, abandoned: list[Abandoned]) -> tuple[list[Button], list[str]]:
    """The buttons, and a sentence for each choice that only the console has."""
    fingerprint = case.review.fingerprint
    approve, deny = Choice("approve", fingerprint), Button("Deny", Choice("deny", fingerprint), "danger")
    if only_there := [why for reason, why in _IN_THE_CONSOLE.items() if reason in case.reasons]:
        return [deny], only_there
    buttons, left_out = [], []
    if any(guard.to_state for guard in case.guards):
        left_out.append("To approve it, state its amount in the console.")
    elif case.doubted:
        buttons.append(Button("It did not happen: run it", approve, warning=_IF_IT_DID_NOT))
    elif undoable := [effect.id for effect in undos.undoable(abandoned)]:
        undo = Choice("approve", fingerprint, undo=True, undo_effects=undoable)
        buttons += [Button(_UNDO, undo, warning=_IF_UNDONE), Button("Approve", approve, warning=_IF_NOT_UNDONE)]
    else:
        buttons.append(Button("Approve", approve, "primary"))
    taken_back = {each.effect.id for each in abandoned if each.status not in (Status.STANDS, Status.UNDOABLE)}
    for number, item in enumerate([case.doubted] if case.doubted else case.earlier, 1):
        same = Choice("replay", fingerprint, effect=item.effect.id)
        if item.foreign:
            left_out.append("Only the console can hand this call the result of another conversation.")
        elif case.doubted:
            buttons.append(Button("It happened", same, warning=_IF_IT_HAPPENED))
        elif item.effect.id not in taken_back:
            label = f"Same action as {number}" if len(case.earlier) > 1 else "Same action"
            buttons.append(Button(label, same, warning=f"The proposed call does not run now. {item.if_the_same}"))
    return [*buttons, deny], list(dict.fromkeys(left_out))


def _actions(buttons: list[Button], value: str) -> ActionsBlock:
    def element(button: Button) -> ButtonElement:
        asks = ConfirmObject(title=plain(button.label), text=plain(button.warning), confirm="Confirm", deny="Cancel")
        return ButtonElement(
            text=plain(button.label),
            action_id=button.action_id,
            value=value,
            style=button.style,
            confirm=asks if button.warning else None,
        )

    return ActionsBlock(elements=list(map(element, buttons)))
