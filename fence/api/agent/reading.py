"""The kinds of field in an agent's request, and the refusal of a bad one by name. Pydantic does the checking."""

from datetime import UTC, datetime
from typing import Annotated, Any, Self
from uuid import UUID

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, Strict, ValidationError

from fence.core import limits
from fence.errors import Refused, invalid
from fence.names import check_name

_PLACE = "{place}"  # stands for a field's name in a message, until the validation has found which field it is


class Body(BaseModel):
    """Nothing is coerced: 1 is not true. An optional field may be absent or null, and unknown fields are ignored."""

    model_config = ConfigDict(strict=True)

    @classmethod
    def read(cls, sent: dict[str, Any]) -> Self:
        try:
            return cls.model_validate(sent)
        except ValidationError as error:
            raise _refusal(error) from None

    def given(self) -> dict[str, Any]:
        """The fields that were sent, as keyword arguments for a class that has its own defaults."""
        return {name: value for name, value in vars(self).items() if value is not None}


def about(description: str) -> Any:
    """An optional field, with the text that the OpenAPI document shows for it."""
    return Field(default=None, description=description)


def _name(text: str) -> str:
    try:
        return check_name(text, _PLACE)
    except Refused as refused:
        raise ValueError(refused) from None


def _moment(text: Any) -> datetime:
    try:
        moment = datetime.fromisoformat(text.upper())
        if moment.tzinfo is not None:
            return moment.astimezone(UTC)
    except (AttributeError, ValueError, OverflowError):
        pass
    raise ValueError(invalid(f"`{_PLACE}` must be an RFC 3339 time with an offset, such as 2026-03-01T09:30:00Z."))


Name = Annotated[str, AfterValidator(_name), Field(json_schema_extra={"maxLength": limits.NAME_CHARACTERS})]
Names = Annotated[list[Name], Field(max_length=limits.VIEW_ITEMS)]
Id = Annotated[UUID, Strict(False)]
Ids = Annotated[list[Id], Field(max_length=limits.VIEW_ITEMS)]
Receipts = Annotated[list[str], Field(max_length=limits.RECEIPTS)]
Moment = Annotated[datetime, BeforeValidator(_moment)]
Seconds = Annotated[float, Field(ge=0, le=limits.LONGEST_SETTLE_SECONDS)]
Count = Annotated[int, Field(ge=0, le=2**31)]


def _refusal(error: ValidationError) -> Refused:
    first = error.errors()[0]
    place = ".".join(part for part in first["loc"] if isinstance(part, str))
    details = first.get("ctx", {})
    match first["type"]:
        case "value_error":
            ours: Refused = details["error"].args[0]
            return invalid(str(ours).replace(_PLACE, place), ours.code)
        case "too_long":
            length, most = details["actual_length"], details["max_length"]
            return invalid(f"`{place}` has {length} items; the limit is {most}.", "limit_exceeded")
        case "missing":
            return invalid(f"`{place}` is required.")
        case "dict_type" | "model_type":
            return invalid(f"`{place}` must be an object.")
        case "string_type" if place.endswith("receipts"):
            return invalid(f"Each of `{place}` must be a string.", "invalid_receipt")
    return invalid(f"`{place}`: {first['msg']}.")
