"""The console's mail. `send` tells its caller whether the mail server took it."""

import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from allauth.account.adapter import get_adapter
from django.conf import settings
from django.core.mail import get_connection
from django.db import connections

from fence.errors import Refused

log = logging.getLogger(__name__)
_sender = ThreadPoolExecutor(1, "mail")


def send(template_prefix: str, email: str, details: dict[str, Any]) -> bool:
    if not settings.EMAIL_HOST:
        return False
    # django-allauth's templates name the site, which would otherwise be the request's Host header.
    site = {"name": "ACRFence", "domain": settings.ACRFENCE_PUBLIC_URL}
    try:
        get_adapter().render_mail(template_prefix, email, {"email": email, "current_site": site, **details}).send()
    except OSError as error:
        log.error("Mail could not be sent: %s", error)
        return False
    return True


def in_background(sending: Callable[[], object]) -> Future[None]:
    """For mail that a reply must not wait for. It goes in order, and a process that is killed loses what is left."""

    def run() -> None:
        try:
            sending()
        except Exception:
            log.exception("Mail could not be sent.")
        finally:
            connections.close_all()

    return _sender.submit(run)


def is_reachable() -> bool:
    """Whether there is a mail server, and it answers and accepts our password."""
    if not settings.EMAIL_HOST:
        return False
    try:
        with get_connection():
            return True
    except OSError as error:
        log.error("The mail server could not be used: %s", error)
        return False


def not_taken() -> Refused:
    if not settings.EMAIL_HOST:
        return Refused(503, "no_mail", "Nothing was sent, because this server sends no mail. Ask its operator.")
    detail = "The mail server did not take the message, so nothing was sent. The server's log says why."
    return Refused(503, "mail_failed", detail)
