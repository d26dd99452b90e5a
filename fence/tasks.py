"""Celery's ways in. Each is safe to run twice, or on several workers at once."""

from uuid import UUID

from celery import shared_task

from fence.actions import limit_fills, outcomes, review_decisions
from fence.actions.access import announcements, closing
from fence.actions.analyzer import analyses
from fence.actions.audit import erasure
from fence.actions.learning import learner
from fence.actions.notices import deliveries
from fence.ledger import checkpoints

# Task name -> seconds between runs.
SCHEDULE = {
    "fence.tasks.lapse_leases": 5,
    "fence.tasks.expire_reviews": 5,
    "fence.tasks.sweep_analyses": 2,
    "fence.tasks.sweep_fills": 3,
    "fence.tasks.sign_checkpoints": 5,
    "fence.tasks.learn": 3,
    "fence.tasks.apply_retention": 600,
    "fence.tasks.sweep_notices": 3,
    "fence.tasks.mail_announcements": 15,
    "fence.tasks.prune_deliveries": 3_600,
}


@shared_task
def lapse_leases() -> None:
    while outcomes.lapse_leases():
        pass


@shared_task
def expire_reviews() -> None:
    while review_decisions.expire_reviews():
        pass


@shared_task
def analyse(tenant_id: str, review_id: str) -> None:
    analyses.analyse(UUID(tenant_id), UUID(review_id))


@shared_task
def sweep_analyses() -> None:
    analyses.sweep()


@shared_task
def fill_limit(tenant_id: str, fill_id: str) -> None:
    limit_fills.fill(UUID(tenant_id), UUID(fill_id))


@shared_task
def sweep_fills() -> None:
    limit_fills.sweep()


@shared_task
def sign_checkpoints() -> None:
    while checkpoints.sign_round():
        pass


@shared_task
def learn() -> None:
    while learner.learn_round():
        pass


@shared_task
def apply_retention() -> None:
    erasure.apply_retention()
    closing.sweep_closed()


@shared_task
def send_notices(tenant_id: str) -> None:
    deliveries.send_due(UUID(tenant_id))


@shared_task
def sweep_notices() -> None:
    deliveries.sweep()


@shared_task
def prune_deliveries() -> None:
    while deliveries.prune():
        pass


@shared_task
def mail_announcements() -> None:
    announcements.mail_due()
