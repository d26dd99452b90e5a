"""Prometheus metrics. All come from the database, so any node reports for the whole service."""

import hmac
from collections.abc import Iterator, Mapping
from itertools import accumulate

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_safe
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from fence.api.agent import latency, routes
from fence.api.problems import problem_for
from fence.core.learning.alerts import AlertKind
from fence.core.types import UNDECIDED, Reason
from fence.db.scope import across_tenants
from fence.errors import Refused
from fence.ledger import tallies
from fence.ledger.tree import fetch

_ROUTES = [route.label for route in routes.ROUTES]

# A tally's name: its labels, its help, and the series that exist from the start so that `increase` sees the first.
_COUNTERS: dict[str, tuple[list[str], str, list[str]]] = {
    "verdicts": (
        ["verdict", "reason"],
        "Verdicts.",
        ["execute new", "replay same_intent", "hold fork", "block credential_reuse", "block ledger_rollback"],
    ),
    "outcomes": (["outcome"], "Reported outcomes and lapsed leases.", ["committed", "failed", "unknown", "lapsed"]),
    "decisions": (["decision"], "Decisions on reviews.", ["approve", "replay", "deny"]),
    "alerts": (["kind"], "Alerts about agents' behaviour.", list(AlertKind)),
    "entries": (["kind"], "Ledger entries under a checkpoint.", []),
    "responses": (["route", "status"], "Answers to agents.", [f"{r} {s}" for r in _ROUTES for s in (200, 500, 503)]),
    "analyzer_findings": (["conclusion", "problem"], "Comparisons by the analyzer.", []),
    "analyzer_requests": ([], "Requests to the analyzer's model.", [""]),
    "analyzer_seconds": ([], "Time spent waiting for the analyzer's model.", [""]),
}

_AGE = "COALESCE(GREATEST(extract(epoch FROM clock_timestamp() - ({})), 0), 0)"
_WAITING = "FROM fence_review WHERE state IN ('open', 'analysing') AND expires > now()"
_GAUGES = {
    "oldest_review_seconds": (
        "The age of the oldest undecided review.",
        _AGE.format(f"SELECT min(created) {_WAITING}"),
    ),
    "running_effects": ("Effects that are running.", "SELECT count(*) FROM fence_effect WHERE state = 'running'"),
    "unsealed_entries": ("Entries that are not chained yet.", "SELECT count(*) FROM fence_unsealed"),
    "sealing_lag_seconds": (
        "The age of the oldest entry that is not chained.",
        _AGE.format("SELECT at FROM fence_entry WHERE id = (SELECT entry_id FROM fence_unsealed ORDER BY id LIMIT 1)"),
    ),
    "checkpoint_lag_seconds": (
        "The age of the oldest chained entry that no checkpoint covers.",
        _AGE.format(
            """SELECT min((SELECT at FROM fence_entry WHERE id = (
                   SELECT entry_id FROM fence_link WHERE tenant_id = t.id AND position = COALESCE(c.size, 0))))
               FROM fence_tenant t LEFT JOIN fence_checkpoint c ON c.tenant_id = t.id"""
        ),
    ),
    "damaged_ledgers": (
        "Tenants whose stored ledger was found altered.",
        "SELECT count(*) FROM fence_checkpoint WHERE fault <> ''",
    ),
}


class _Service(Collector):
    def collect(self) -> Iterator[Metric]:
        totals = tallies.totals()
        for name, (labels, description, from_zero) in _COUNTERS.items():
            counter = CounterMetricFamily(f"acrfence_{name}", description, labels=labels)
            found = dict.fromkeys(from_zero, 0.0) | {of: value for (key, of), value in totals.items() if key == name}
            for values, total in sorted(found.items()):
                counter.add_metric(values.split(), total)
            yield counter
        yield _histogram(totals)
        with across_tenants():
            [values] = fetch("SELECT " + ", ".join(f"({query})" for _, query in _GAUGES.values()), [])
            waiting = fetch(f"SELECT state, reason, count(*) {_WAITING} GROUP BY 1, 2", [])
        for (name, (description, _)), value in zip(_GAUGES.items(), values, strict=True):
            yield GaugeMetricFamily(f"acrfence_{name}", description, float(value))
        reviews = GaugeMetricFamily("acrfence_open_reviews", "Undecided reviews.", labels=["state", "reason"])
        none = {(str(state), str(reason)): 0 for state in UNDECIDED for reason in (Reason.FORK, Reason.LEDGER_ROLLBACK)}
        for series, count in sorted((none | {(state, reason): count for state, reason, count in waiting}).items()):
            reviews.add_metric(series, count)
        yield reviews


def _histogram(totals: Mapping[tallies.Series, float]) -> Metric:
    family = HistogramMetricFamily("acrfence_request_seconds", "Time to answer an agent.", labels=["route"])
    bounds = [str(bound).replace("inf", "+Inf") for bound in latency.BOUNDS]
    for route in _ROUTES:
        counts = accumulate(totals.get(("latency", f"{route} {bound}"), 0) for bound in latency.BOUNDS)
        family.add_metric([route], list(zip(bounds, counts, strict=True)), totals.get(("latency_sum", route), 0))
    return family


@require_safe
def metrics(request: HttpRequest) -> HttpResponse:
    try:
        _authorise(request.headers.get("Authorization", ""))
        registry = CollectorRegistry()
        registry.register(_Service())
        return HttpResponse(generate_latest(registry), content_type="text/plain; version=0.0.4; charset=utf-8")
    except Exception as error:
        status, headers, body = problem_for(error, "Bearer")
        return HttpResponse(body, status=status, headers=headers)


def _authorise(authorization: str) -> None:
    if not settings.ACRFENCE_METRICS_TOKEN:
        raise Refused(404, "not_found", "Metrics are off. Set ACRFENCE_METRICS_TOKEN to serve them.")
    scheme, _, token = authorization.partition(" ")
    matches = hmac.compare_digest(token.strip().encode(), settings.ACRFENCE_METRICS_TOKEN.encode())
    if scheme.lower() != "bearer" or not matches:
        raise Refused(401, "invalid_token", "Send ACRFENCE_METRICS_TOKEN as `Authorization: Bearer <token>`.")
