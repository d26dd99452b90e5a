"""Reads about the analyzer: its settings, its findings and the proposals."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from django.conf import settings
from django.db.models import QuerySet
from django.utils import timezone

from fence.analyzer.types import PROBLEMS
from fence.core.types import Decision, Reason
from fence.ledger.entries import payloads
from fence.models import AnalyzerSettings, AnalyzerUsage, Finding, Proposal, Review


@dataclass(frozen=True)
class AnalyzerStatus:
    """What a tenant may know. The operator's URL and every key stay out of it."""

    mode: str
    active: bool  # whether a model looks at unsure calls
    base_url: str  # the tenant's own, like `model`
    model: str
    has_key: bool
    default_model: str  # the operator's; empty if there is none
    daily_budget: int | None  # as the tenant set it
    budget: int  # requests a day, as it applies
    used_today: int
    asked: datetime | None  # when the model was last asked; None if not since it was chosen
    failure: str  # why that request gave no finding; empty if it gave one


@dataclass(frozen=True)
class ShownFinding:
    id: UUID
    review: UUID
    effect: UUID
    conclusion: str  # the model's; empty if it gave none
    likeness: str  # what the decision takes from it
    problem: str
    problem_text: str
    fields: list[dict[str, str]] | None  # path, judgement and reason; None once erased
    credential: str
    model: str
    prompt_version: int
    cached: bool
    created: datetime


def settings_of(tenant_id: UUID) -> AnalyzerSettings:
    return AnalyzerSettings.objects.of(tenant_id).first() or AnalyzerSettings(tenant_id=tenant_id)


def is_active(chosen: AnalyzerSettings) -> bool:
    return chosen.mode == chosen.Mode.OWN or (chosen.mode != chosen.Mode.OFF and bool(settings.ACRFENCE_ANALYZER_URL))


def analyzer_will_look(tenant_id: UUID, decision: Decision) -> bool:
    """The value for `History.analyzer`. It is read after a first decision, since only an unsure call needs it."""
    if decision.reason is not Reason.UNSURE or not is_active(settings_of(tenant_id)):
        return False
    joined = decision.review and Review.objects.of(tenant_id).get(id=decision.review.id)
    return not (joined and joined.analysis_is_over())


def budget_of(chosen: AnalyzerSettings) -> int:
    """A tenant may raise the budget for its own endpoint, and only lower it for the operator's."""
    default: int = settings.ACRFENCE_ANALYZER_DAILY_BUDGET
    if chosen.daily_budget is None:
        return default
    return chosen.daily_budget if chosen.mode == chosen.Mode.OWN else min(chosen.daily_budget, default)


def analyzer_status(tenant_id: UUID) -> AnalyzerStatus:
    chosen = settings_of(tenant_id)
    today = AnalyzerUsage.objects.of(tenant_id).filter(day=timezone.now().date(), own=chosen.mode == chosen.Mode.OWN)
    return AnalyzerStatus(
        mode=str(chosen.mode),
        active=is_active(chosen),
        base_url=chosen.base_url,
        model=chosen.model,
        has_key=chosen.api_key is not None,
        default_model=settings.ACRFENCE_ANALYZER_MODEL,
        daily_budget=chosen.daily_budget,
        budget=budget_of(chosen),
        used_today=today.values_list("requests", flat=True).first() or 0,
        asked=chosen.asked,
        failure=PROBLEMS.get(chosen.problem, ""),
    )


def findings_of(tenant_id: UUID, review_id: UUID) -> list[ShownFinding]:
    return shown(tenant_id, Finding.objects.of(tenant_id).filter(review_id=review_id).order_by("id"))


def shown(tenant_id: UUID, findings: Iterable[Finding]) -> list[ShownFinding]:
    rows = list(findings)
    words = payloads(tenant_id, [row.entry_id for row in rows])
    return [
        ShownFinding(
            row.id, row.review_id, row.effect_id, row.conclusion, row.likeness, row.problem,
            PROBLEMS.get(row.problem, ""), words.get(row.entry_id, {}).get("fields"),
            words.get(row.entry_id, {}).get("credential", ""), row.model, row.prompt_version, row.cached, row.created,
        )
        for row in rows
    ]  # fmt: skip


def proposals_of(tenant_id: UUID, state: str | None = None) -> QuerySet[Proposal]:
    """Newest first."""
    rows = Proposal.objects.of(tenant_id).order_by("-id")
    return rows.filter(state=state) if state else rows
