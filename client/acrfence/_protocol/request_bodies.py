"""The bodies that an agent signs."""

import hashlib
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from acrfence._context import tracing
from acrfence._errors import InvalidArguments
from acrfence._protocol import receipts
from acrfence._protocol.call import Call, Outcome, Verdict
from acrfence._protocol.checks import Happened, NotHappened
from acrfence._protocol.declarations import Declaration
from acrfence._protocol.http import signed_body
from acrfence._protocol.privacy import Private
from acrfence._values import encode, exact_json, stored_results
from acrfence._values.exact_json import Json

ToJson = Callable[[Any], Json]

_log = logging.getLogger("acrfence")

# The fence's limit on a body. Checked here, since a server may cut off a larger one without a response.
_BODY_BYTES = 8 * 1024 * 1024
# The fence's limit on each list of a position.
LIST_ITEMS = 1000
# The fence's limit on a name.
_NAME_CHARACTERS = 256


def position(call: Call, presented: Sequence[str]) -> dict[str, Json]:
    """`presented` are sent in place of the call's own receipts, which are merged if they are too many."""
    view = {
        "request": call.request,
        "reader": call.reader,
        **call.view,
        "unreceived": [*call.view.get("unreceived", ()), *receipts.unseen(call.receipts)],
        "succeeded": [*call.view.get("succeeded", ()), *receipts.succeeded(call.receipts)],
    }
    said = {name: each[-LIST_ITEMS:] if isinstance(each, list | tuple) else each for name, each in view.items() if each}
    path = [{"turn": turn, "call": call_id} for turn, call_id in call.path]
    return {"receipts": presented, "complete": call.complete, "path": path, **said}


def for_catch_up(call: Call, presented: Sequence[str], options: Mapping[str, Any]) -> bytes:
    fields = {"thread": call.thread, "position": position(call, presented)}
    for name, value in options.items():
        if name in ("requests", "tools") and value is not None:  # An empty list means none, and no list means any.
            fields[name] = list(value)[-LIST_ITEMS:]
        elif value:
            fields[name] = value
    return signed_body(fields)


def for_call(
    call: Call, presented: Sequence[str], declared: Declaration, private: Private | None, *, trial: bool = False
) -> bytes:
    # The tool never gets what the caller wrote for a key that the fence fills, so that is no part of the action.
    arguments = {name: value for name, value in call.arguments.items() if name != declared.key}
    arguments |= private.digests if private else {}
    fields: dict[str, Json] = {
        "thread": call.thread,
        "tool": call.tool,
        "arguments": arguments,
        "position": position(call, presented),
    }
    if call.reader == "model":
        fields["repeat"] = call.repeat if _is_name(call.repeat) else ""
    if sent := declared.as_sent():
        fields["declared"] = sent if call.checks else {**sent, "check": False}
    options = {"on_repeat": declared.on_repeat or call.on_repeat, "own_key": _own_key(call, declared), "trial": trial}
    fields |= {name: value for name, value in options.items() if value}
    trace_id = tracing.trace_id()
    try:
        body = signed_body(fields, {**(call.context or {}), "trace_id": trace_id} if trace_id else call.context)
        if call.schema is not None:
            schema = call.schema if isinstance(call.schema, bytes) else exact_json.dumps(dict(call.schema))
            body = exact_json.extend(body, "schema", schema)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidArguments(f"{call.tool} was not run: its arguments are not JSON ({error}).") from None
    if len(body) > _BODY_BYTES:
        raise InvalidArguments(f"{call.tool} was not run: its arguments are over the limit of {_BODY_BYTES} bytes.")
    return body


def _own_key(call: Call, declared: Declaration) -> str | None:
    """The key that the caller wrote. If it writes that key again for the same action, the tool's key stays too."""
    if not (declared.key and (key := call.arguments.get(declared.key))):
        return None
    described = call.schema.get("properties", {}).get(declared.key) if isinstance(call.schema, Mapping) else None
    if isinstance(described, Mapping) and described.get("default") == key:
        return None
    return str(key) if _is_name(key) else hashlib.sha256(ascii(key).encode()).hexdigest()


def _is_name(value: Json) -> bool:
    return isinstance(value, str) and len(value) <= _NAME_CHARACTERS and value.isprintable()


def for_report(
    verdict: Verdict,
    outcome: Outcome,
    result: Any,
    error_messages: bool,
    *,
    error: bool = False,
    lost_write: bool = False,
    cause: Mapping[str, Json] | None = None,
    context: Mapping[str, Json] | None = None,
    to_json: ToJson | None = None,
) -> bytes:
    """`result` is JSON, or `to_json` makes it so. `error` says that the tool itself signalled the `unknown`.

    `lost_write` says that the tool returned, although its last write got no answer.
    """
    fields: dict[str, Json] = {"receipt": verdict.receipt, "outcome": outcome}
    if lost_write:
        fields["lost_write"] = True
    if error:
        fields |= {"error": True} | ({"errors": verdict.declared.errors} if verdict.declared.errors else {})
    if cause:
        # An error's text may quote a private argument in any form.
        with_message = error_messages and not verdict.declared.private
        fields["cause"] = {name: part for name, part in cause.items() if with_message or name != "message"}
    try:
        bare = signed_body(fields, {**(context or {}), **_observed(verdict)})
    except (TypeError, ValueError, RecursionError):
        bare = signed_body(fields)
    if body := _with_result(str(verdict.effect), bare, result, _hiding(verdict.private, to_json)):
        return body
    return exact_json.extend(bare, "result_omitted", b"true") if outcome == "committed" else bare


def _observed(verdict: Verdict) -> Mapping[str, Json]:
    """What the runtime monitor saw, if there is one."""
    finish, verdict.observed = verdict.observed, None
    try:
        return (finish and finish()) or {}
    except Exception:
        _log.exception("The runtime monitor failed; the report goes without it.")
        return {}


def for_finding(
    effect: str, number: int, finding: Happened | NotHappened, settle: float, private: Private | None
) -> bytes:
    bare = signed_body({"number": number, "happened": isinstance(finding, Happened), "settle": settle})
    if not isinstance(finding, Happened):
        return bare
    body = _with_result(effect, bare, finding.result, _hiding(private, stored_results.write))
    return body or exact_json.extend(bare, "result_omitted", b"true")


def _hiding(private: Private | None, to_json: ToJson | None) -> ToJson | None:
    """`to_json`, which also puts digests in the place of any private text that a result quotes."""
    if private is None:
        return to_json
    return lambda result: private.hide(to_json(result) if to_json else result)


def _with_result(effect: str, bare: bytes, result: Any, to_json: ToJson | None) -> bytes | None:
    try:
        body = exact_json.extend(bare, "result", exact_json.dumps(to_json(result) if to_json else result))
        if len(body) <= _BODY_BYTES:
            return body
        problem = "it is too large"
    except Exception as failure:  # Whatever the result does, the effect happened and must be reported.
        problem = str(failure) if isinstance(failure, encode.Unencodable) else type(failure).__name__
    _log.warning("The result of effect %s is not stored: %s.", effect, problem)
    return None


def smaller(body: bytes) -> bytes | None:
    """A refused report without its extra context, or failing that without its result; None if nothing can go."""
    try:
        fields = exact_json.loads(body)
    except ValueError:
        return None
    context = fields.pop("context", {})
    del fields["nonce"]
    if len(context) <= 1:  # It has only `process`, which every body has.
        if fields.pop("result", None) is None:
            return None
        if fields["outcome"] == "committed":
            fields["result_omitted"] = True
    return signed_body(fields)
