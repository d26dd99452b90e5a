"""A held call and what it was held for, as blocks. The values are the console's, and so already masked."""

from collections.abc import Iterator

from slack_sdk.models.blocks import Block, DividerBlock

from console.presenters import words
from console.presenters.calls import MaskedCall, written
from console.presenters.cases import Case, EarlierEffect
from console.slack.blocks import columns, literal, name, plain, section
from fence.core.arguments.compare import leaves
from fence.queries.undos import Abandoned, Status

_ABSENT = "\N{MATHEMATICAL LEFT ANGLE BRACKET}not given\N{MATHEMATICAL RIGHT ANGLE BRACKET}"


def is_complete(case: Case) -> bool:
    """Whether the console's own tables have all of the call, and of each earlier action that approving covers."""
    tables = [item.table for item in case.earlier] or [case.table]
    return not (case.erased or case.unlisted) and all(table and not table.partial for table in tables)


def blocks_of(case: Case, abandoned: list[Abandoned]) -> Iterator[Block]:
    fates = {each.effect.id: ("It stands. " if each.status is Status.STANDS else "") + each.why for each in abandoned}
    for guard in case.guards:
        yield section(literal(f"{guard.heading}: {guard.in_a_line}"))
    yield section(f"Proposed call: {name(case.call.tool)}", *_lines(case.call))
    for number, item in enumerate(case.earlier, 1):
        yield DividerBlock()
        yield from _earlier(case, item, f"{number}. " if len(case.earlier) > 1 else "", fates.get(item.effect.id))
    if case.since:
        yield section("What it has done since", *(literal(f"{item.call.tool} {item.brief}") for item in case.since))


def _earlier(case: Case, item: EarlierEffect, number: str, fate: str | None) -> Iterator[Block]:
    state, started = words.label(item.state).text.lower(), f"{item.effect.started:%Y-%m-%d %H:%M} UTC"
    lines = [f"{number}{item.relation}: {name(item.call.tool)}, {state}, {started}"]
    if fate:
        lines.append(fate)
    if item.foreign:
        lines.append("It is of another conversation.")
    if item.report.error:
        lines.append(f"It raised {literal(item.report.error)}.")
    if item.call.tool != case.call.tool or item.call.arguments is None:
        yield section(*lines, *_lines(item.call))
        return
    differing = [row for row in (item.table.rows if item.table else []) if row.state != "equal"]
    yield section(*lines, "These fields differ:" if differing else "No field differs.")
    sides = {"recorded": _values(item.call), "proposed": _values(case.call)}
    cells = []
    for row in differing:
        ignored = " (ignored)" if row.state == "ignored" else ""
        for side, values in sides.items():
            cells.append(plain(f"{literal(row.path)}, {side}{ignored}", values.get(row.path, _ABSENT)))
    yield from columns(cells)


def _lines(call: MaskedCall) -> list[str]:
    if call.arguments is None:
        return ["Its arguments were erased."]
    return [f"\N{BULLET} {literal(path)}: {value}" for path, value in _values(call).items()] or ["It has no arguments."]


def _values(call: MaskedCall) -> dict[str, str]:
    return {path: literal(written(value)) for path, value in leaves(call.arguments or {})}
