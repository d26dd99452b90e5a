"""The console's addresses. Each page of a tenant is under `/t/<tenant id>/`, so a browser tab keeps to its own."""

from django.urls import URLPattern, URLResolver, include, path, re_path
from django.views.generic import RedirectView

from console.accounts import provider
from console.accounts import views as accounts
from console.slack import endpoint as slack_endpoint
from console.slack import page as slack_page
from console.views import alerts, batches, inbox, ledger, members, overview, pauses, presence, tenants, threads
from console.views.tools import listing, tool
from fence.models import Agent, Alert, Effect, Entry, PolicyVersion, Review, SeenTool, Thread

_OF_A_TENANT: list[URLPattern | URLResolver] = [
    path("inbox", inbox.inbox, name="inbox"),
    path("inbox/next", inbox.onward, name="next"),
    path("inbox/batch", batches.batch, name="batch"),
    path("inbox/open/<uuid:key>", presence.report, name="presence"),
    path("attention", inbox.attention, name="attention"),
    path("reviews/<uuid:key>", inbox.review, name="review"),
    path("reviews/<uuid:key>/proposal", inbox.propose, name="propose"),
    path("effects/<uuid:key>", inbox.effect, name="effect"),
    path("pauses", pauses.pause, name="pause"),
    path("pauses/<uuid:key>/lifting", pauses.lift, name="lift"),
    path("threads", threads.threads, name="threads"),
    path("threads/<int:key>", threads.thread, name="thread"),
    path("threads/<int:key>/erasure", threads.erase, name="erase"),
    path("tools", listing.tools, name="tools"),
    path("tools/<uuid:key>", tool.tool, name="tool"),
    path("alerts", alerts.alerts, name="alerts"),
    path("alerts/<uuid:key>", alerts.alert, name="alert"),
    path("overview", overview.overview, name="overview"),
    path("ledger", ledger.ledger, name="ledger"),
    path("ledger/export", ledger.export, name="export"),
    path("ledger/<uuid:key>", ledger.entry, name="entry"),
    path("members", members.people, name="members"),
    path("members/<uuid:key>", members.change, name="member"),
    path("invitations/<uuid:key>/withdrawal", members.withdraw, name="withdraw"),
    path("leave", members.leave, name="leave"),
    path("announcements/dismissal", members.dismiss, name="dismiss"),
    path("settings/slack", slack_page.slack, name="slack"),
    path("settings/slack/change", slack_page.change, name="slack_change"),
    path("", include("console.views.settings.urls")),
]
# Notices and the docs link to these pages without a tenant. Where the address names a row, the row gives the tenant.
_SHORT_LINKS = {
    **dict.fromkeys(("inbox", "alerts", "threads", "tools", "overview", "ledger", "members", "settings")),
    "settings/<slug:key>": None,
    "settings/agents/<uuid:key>": Agent,
    "settings/policy/versions/<uuid:key>": PolicyVersion,
    "reviews/<uuid:key>": Review,
    "effects/<uuid:key>": Effect,
    "threads/<int:key>": Thread,
    "tools/<uuid:key>": SeenTool,
    "alerts/<uuid:key>": Alert,
    "ledger/<uuid:key>": Entry,
}

urlpatterns: list[URLPattern | URLResolver] = [
    path("", tenants.home),
    re_path(r"^t/(?P<tenant_id>[0-9a-f-]{36})/?$", RedirectView.as_view(url="/t/%(tenant_id)s/inbox")),
    path("t/<uuid:tenant_id>/", include(_OF_A_TENANT)),
    *(path(route, tenants.short_link, {"model": model}) for route, model in _SHORT_LINKS.items()),
    path("slack/<uuid:tenant_id>", slack_endpoint.receive),
    path("join", tenants.join),
    path("tenants", tenants.tenants),
    path("accounts/claim", accounts.claim),
    path("accounts/close", accounts.close),
    path("accounts/oidc/sso/login/", provider.login),
    path("accounts/oidc/sso/login/callback/", provider.callback),
    path("accounts/email/", accounts.email),
    path("accounts/confirm-email/<str:key>/", accounts.confirm_email),
    path("accounts/reset", accounts.reset),
    path("accounts/", include("allauth.urls")),
]
