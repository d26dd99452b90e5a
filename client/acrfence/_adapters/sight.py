"""Makes the outline of a stored history and a model's input, and keeps what `outline.sight` says of it as a `View`."""

from collections.abc import Sequence

from acrfence._adapters import outline
from acrfence._adapters.history import ModelMessage, UserMessage, within
from acrfence._adapters.notes import NotedCall, View, view_in
from acrfence._adapters.options import Options
from acrfence._adapters.transcript import Transcript, WrittenCall
from acrfence._protocol.request_bodies import LIST_ITEMS


def view_of(
    options: Options,
    stored: Transcript,
    shown: Transcript,
    author: str,
    *,
    redelivered: str,
    starts_run: bool,
    broken_off: Sequence[str],
) -> View:
    """`author` names the agent whose turn it is. `redelivered` is the digest of a message that has started a run."""
    request, last = stored.request, stored.views[-1] if stored.views else View()
    came_back = _ends_with_an_answered_message(stored)
    message = redelivered or (request.message if came_back else "")
    ends_at_request = request.place is not None and not (request.answered or request.summarised or came_back)
    seen = outline.sight(
        {
            "request": request.name,
            "stored": [_stored_call(options, call) for call in stored.calls],
            "shown": _shown_calls(stored, shown),
            "records": [_record(call, author) for call in stored.noted],
            "intact": intact(shown),
            "starts_over": starts_run and ends_at_request,
            "follows_turn": _turn_before_the_request(stored),
            "redelivered": next((call.request for call in stored.noted if message and call.message == message), None),
            "finished": stored.finished,
            "broken_off": broken_off,
            "previous": {
                "request": last.request,
                "turn": last.number,
                "dropped": last.dropped,
                "redelivered": last.waived,
            },
        }
    )
    return View(
        stored.turns + 1,
        request.name,
        request.text,
        request.message,
        seen=tuple(seen["seen"][-LIST_ITEMS:]),
        failed=tuple(seen["failed"][-LIST_ITEMS:]),
        unfinished=tuple(seen["unfinished"][-LIST_ITEMS:]),
        dropped=tuple(seen["dropped"][-LIST_ITEMS:]),
        hidden=tuple(seen["hidden"][-LIST_ITEMS:]),
        summarised=seen["summarised"],
        unreceived=tuple(seen["unreceived"][-LIST_ITEMS:]),
        waived=tuple(seen["redelivered"][-LIST_ITEMS:]),
        blind=any(view.blind for view in stored.views),
    )


def intact(shown: Transcript) -> list[str]:
    return [each.name for each in shown.requests if each.place is not None and not each.summarised]


def hidden_in(
    noted: Sequence[NotedCall], stored: Transcript, shown: Transcript, author: str, request: str | None = None
) -> list[str]:
    """The effects of the noted calls that the model's input lacks. A subagent has no `request`: all its calls count."""
    records, calls = [_record(call, author) for call in noted], _shown_calls(stored, shown)
    if request is None:
        for each in (*records, *calls):
            each["request"] = ""
    return outline.sight({"request": request or "", "stored": calls, "records": records})["hidden"]


def recorded_in_sight(stored: Transcript, shown: Transcript) -> set[NotedCall]:
    """The calls that the model sees and whose own results hold their records, so no other note need repeat them."""
    records = [_record(call, call.author) for call in stored.noted]
    in_stored = outline.pair(records, [_call(call) for call in stored.calls])
    in_shown = outline.pair(records, _shown_calls(stored, shown))
    return {stored.noted[at] for at, place in in_stored.items() if at in in_shown and stored.calls[place].has_note}


def _call(call: WrittenCall, *, answered: bool = True) -> outline.Call:
    names = {"request": call.request.name, "id": call.id, "tool": call.tool, "arguments": call.arguments}
    result = ("success" if call.result.ok else "error") if call.result and answered else None
    return {**names, "turn": call.turn, "result": result}  # type: ignore[typeddict-item]


def _stored_call(options: Options, call: WrittenCall) -> outline.Call:
    if call.has_note:
        return _call(call)
    claims_success = call.result is not None and call.result.ok and not call.unanswered
    if options.only_reads(call.tool):
        # Calls nested in it would have left a note on its result, unless the notes were lost.
        marks = [] if call.stamped and claims_success else [within(call.mark)]
    else:
        marks = [call.mark, within(call.mark)]
    # Where the framework stores a note with every real success, one that has none was put there by something else.
    made_up = claims_success and call.stamped and options.noted_results
    return _call(call, answered=not (call.unanswered or made_up)) | {"marks": marks}


def _shown_calls(stored: Transcript, shown: Transcript) -> list[outline.Call]:
    """A result such as "cancelled" counts as a placeholder, unless the stored history has that text with a note."""
    real = {call.result.text for call in stored.calls if call.result and call.has_note}
    return [
        _call(call, answered=not call.unanswered or (call.result is not None and call.result.text in real))
        for call in shown.calls[shown.compacted :]
    ]


def _record(call: NotedCall, author: str) -> outline.Record:
    record = outline.Record(
        request=call.request,
        turn=call.number,
        id=call.id,
        tool=call.tool,
        arguments=call.arguments,
        effects=call.effects,
    )
    if not call.tool:
        record["by"] = "code"
    elif not call.request or (call.author != author and not call.caught_up):  # Any agent may have been caught up.
        record["by"] = "agent"
    return record


def _turn_before_the_request(stored: Transcript) -> int | None:
    match [item for _, item in stored.items[-2:]]:
        case [ModelMessage() as answer, UserMessage()] if not answer.calls and (view := view_in(answer.note)):
            return view.number
    return None


def _ends_with_an_answered_message(stored: Transcript) -> bool:
    """Whether the last message is one that the model has answered further up, under the same id."""
    items, message = [item for _, item in stored.items], stored.request.message
    if not (message and items and isinstance(items[-1], UserMessage)):
        return False
    views = (view_in(item.note) for item in items if isinstance(item, ModelMessage))
    return any(view and view.message == message for view in views)
