"""Reading what a person typed beside a decision."""

from console.tenancy import PageRequest
from fence.core import jsontext, limits
from fence.core.jsontext import Json
from fence.errors import invalid


def text(request: PageRequest, name: str) -> str:
    typed = request.POST.get(name, "").replace("\r\n", "\n").strip()
    if len(typed) > limits.NOTE_CHARACTERS:
        raise invalid(f"The {name} is longer than the limit of {limits.NOTE_CHARACTERS} characters.")
    if "\0" in typed:
        raise invalid(f"The {name} must not contain a NUL character.")
    return typed


def message(request: PageRequest) -> str:
    """Someone who writes why a call is denied and then presses Approve has probably slipped."""
    typed = text(request, "message")
    if typed and request.POST.get("decision") != "deny":
        raise invalid("Nothing was decided: the message for the agent goes only with Deny. Clear it, or deny the call.")
    return typed


def result(request: PageRequest, *, happened: bool) -> Json:
    """JSON, or else plain text. What opens like an object or a list must be JSON, so that a slip is not stored."""
    typed = request.POST.get("result", "").replace("\r\n", "\n").strip()
    if not typed:
        return None
    if not happened:  # Someone who has found a result has found that it happened, and the other button runs it again.
        raise invalid("Nothing was decided: a result goes only with “It happened”. Clear it, or press that button.")
    try:
        return jsontext.loads(typed.encode())
    except jsontext.InvalidJson as error:
        if typed.startswith(("{", "[")):
            raise invalid(f"{str(error).replace('The body', 'The result')} If it is text, put it in quotes.") from None
        return typed


def amount(request: PageRequest) -> Json:
    """What was stated for the amounts that a limit cannot read, by their paths."""
    paths, typed = request.POST.getlist("amount_of"), request.POST.getlist("amount")
    return dict(zip(paths, map(str.strip, typed), strict=False)) if paths else request.POST.get("amount")


def attempt(written: str) -> int:
    try:
        return int(written)
    except ValueError:
        raise invalid("The form does not say which attempt was shown. Reload the page.") from None
