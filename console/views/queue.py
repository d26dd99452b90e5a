"""The inbox's list: one page of it under a filter, with the reviews of one rewind together."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode
from uuid import UUID

from console.paging import id_before, paged
from console.presenters.gist import Gist, gists_of
from console.presenters.reports import reports_on
from console.presenters.votes import awaiting_second
from console.tenancy import PageRequest, url
from console.views import presence
from console.views.filters import InboxFilters
from fence.core.types import Reason
from fence.ids import parse_id
from fence.ledger.entries import payloads
from fence.models import Effect, Review, Role
from fence.queries import triage
from fence.queries.entries import Matches

_ROWS = 30
_MOST_ROWS = 200
_AGENTS = 8
_LOOKED_AHEAD = 100


@dataclass(frozen=True)
class Row:
    record: Review | Effect
    address: str
    gist: Gist
    votes: int  # that still wait for a second
    viewers: list[str]
    error: str  # of an unknown outcome, if its tool raised one

    @property
    def other_reasons(self) -> list[Reason]:
        grounds = self.record.shown() if isinstance(self.record, Review) else ()
        return list(dict.fromkeys(ground.reason for ground in grounds))[1:]


class Queue:
    """The list that a request's `show`, filters and `before` name. Every link and form of the inbox carries them on."""

    def __init__(self, request: PageRequest, default: str = "waiting") -> None:
        self._request, self.filters = request, InboxFilters(request)
        self.tab = request.GET["show"] if request.GET.get("show") in triage.LISTS else default
        self._before = id_before(request)

    @property
    def place(self) -> str:
        return urlencode(self._kept(self._before))

    def context(self, opened: UUID | None = None) -> dict[str, Any]:
        """What console/inbox/queue.html draws, and the `viewers` of the row that is open beside it."""
        matches = self._matches(self._before, _ROWS + 1)
        shown = paged(self._request, matches.rows, self._size(matches))
        keys = [row.id for row in shown.rows if self.tab != "decided"]
        viewers = presence.colleagues_on(self._request, [*keys, opened] if opened else keys)
        others = {name: text for name, text in self.filters.given.items() if name != "agent"}
        return {
            "tab": self.tab,
            "may_decide": self._request.actor.may(Role.REVIEWER),
            "place": self.place,
            "kept": self._kept(self._before),
            "filters": self.filters,
            "narrowed": urlencode(self.filters.given),
            "without_agent": urlencode({"show": self.tab, **others}),
            "agents": self._agents(),
            "page": shown,
            "matches": matches,
            "groups": _by_rewind(self._rows(shown.rows, viewers)),
            "viewers": opened and viewers.get(opened),
        }

    def next_after(self, key: UUID) -> str | None:
        """The address of the next row that no colleague has open. After the oldest row comes the newest."""
        for before in (key, None):
            keys = self._keys(before, _LOOKED_AHEAD)
            taken = {key, *presence.colleagues_on(self._request, keys)}
            if found := next((other for other in keys if other not in taken), None):
                on_this_page = found in self._keys(self._before, _ROWS)
                return f"{self._address(found)}?{urlencode(self._kept(self._before if on_this_page else before))}"
        return None

    def _size(self, matches: Matches) -> int:
        """queue.js names its oldest ticked row in `through`. The page grows, so that no arrival pushes that row off."""
        if "through" not in self._request.GET:
            return _ROWS
        rows = matches.rows.filter(id__gte=parse_id(self._request.GET["through"], "row"))
        return max(_ROWS, (rows.filter(id__lt=self._before) if self._before else rows)[:_MOST_ROWS].count())

    def _kept(self, before: UUID | None) -> dict[str, str]:
        return {"show": self.tab, **self.filters.given, **({"before": str(before)} if before else {})}

    def _keys(self, before: UUID | None, most: int) -> list[UUID]:
        rows = self._matches(before, most).rows.order_by("-id")
        return list((rows.filter(id__lt=before) if before else rows).values_list("id", flat=True)[:most])

    def _matches(self, before: UUID | None, most: int) -> Matches:
        tenant_id, wanted = self._request.tenant.id, self.filters.search()
        if wanted is None:
            return Matches(triage.listed(tenant_id, self.tab).none())
        return triage.search(tenant_id, self.tab, wanted, before, most)

    def _address(self, key: UUID) -> str:
        return url(self._request, "effect" if self.tab == "unknown" else "review", key)

    def _agents(self) -> list[dict[str, object]]:
        """The counts are of the whole list, so they are left out where another filter would make them wrong."""
        busiest = triage.busiest_agents(self._request.tenant.id, self.tab, _AGENTS)
        counted = self.filters.given.keys() <= {"agent"}
        return [{"id": str(key), "name": self.filters.agents.get(key), "rows": counted and n} for key, n in busiest]

    def _rows(self, rows: list[Any], viewers: dict[UUID, list[str]]) -> list[Row]:
        request = self._request
        content = payloads(request.tenant.id, [row.entry_id for row in rows])
        votes = awaiting_second(request.tenant, rows if self.tab != "decided" else [])
        reports = reports_on(request.tenant.id, rows if self.tab == "unknown" else [], content=False)
        calls = ((row.tool, content.get(row.entry_id, {}).get("arguments")) for row in rows)
        return [
            Row(
                row,
                self._address(row.id),
                gist,
                len(votes.get(row.id, ())),
                viewers.get(row.id, []),
                reports[row.id].error if row.id in reports else "",
            )
            for row, gist in zip(rows, gists_of(calls, request.policy), strict=True)
        ]


def _by_rewind(rows: list[Row]) -> list[list[Row]]:
    """Reviews of one thread belong to one rewind if one is about an effect that the other has forgotten."""
    groups: list[list[Row]] = []
    for row in rows:
        related = (group for group in groups if any(_one_rewind(row.record, other.record) for other in group))
        if group := next(related, None):
            group.append(row)
        else:
            groups.append([row])
    return groups


def _one_rewind(one: Review | Effect, other: Review | Effect) -> bool:
    if not (isinstance(one, Review) and isinstance(other, Review)) or one.thread_id != other.thread_id:
        return False
    forgotten = {ground.slot for ground in (*one.shown(), *other.shown()) if ground.reason is Reason.FORK}
    return bool(forgotten & {*one.slots} & {*other.slots})
