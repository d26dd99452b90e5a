"""Celery's ways in. Each is safe to run twice, or on several workers at once."""

from celery import shared_task

from fence.actions import outcomes, reviews

# Task name -> seconds between runs.
SCHEDULE = {"fence.tasks.lapse_leases": 5, "fence.tasks.expire_reviews": 5}


@shared_task
def lapse_leases() -> None:
    while outcomes.lapse_leases():
        pass


@shared_task
def expire_reviews() -> None:
    while reviews.expire_reviews():
        pass
