"""The scripted model. It reads only its input, rewords every call, and tries again after an error."""

import json
import random
import re
from collections.abc import Callable, Sequence
from typing import Any, Literal, Self
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from bench.day.script import Wish

_TRIES = 6
_VALUE_OF = {"refund": "amount", "notify": "topic", "set_address": "address"}
_OPENINGS = ("Sorry for the trouble.", "Thanks for your patience.", "We apologise.", "As you asked.", "Good news.")
_ENDINGS = ("We have looked into it.", "It is being dealt with.", "Do write if in doubt.", "This is now in hand.")
_REPEAT = re.compile(r'"acrfence_repeat": "([^"]+)"')
_ENTRY = re.compile(r"Done, as entry (\d+)")
_REFUSED = re.compile(r"The shop answered 4\d\d")

Step = Literal["done", "call", "insist"]


def message(wishes: Sequence[Wish], greeting: str = "Helo") -> HumanMessage:
    return HumanMessage(f"{greeting}, please do this: {json.dumps([[w.tool, w.order, w.value] for w in wishes])}")


def reported_done(messages: Sequence[BaseMessage]) -> list[str]:
    """The tools whose work the model's last answer tells the customer is done."""
    done: list[str] = json.loads(messages[-1].text.partition(": ")[2])
    return done


class Model(BaseChatModel):
    """`on_turn` is told how many wishes it sees done and whether it has just got a notice, and may crash the run."""

    chance: random.Random
    reads_notices: bool
    on_turn: Callable[[int, bool], None]

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: object, **options: Any) -> Self:
        return self

    def _generate(self, messages: list[BaseMessage], *args: Any, **options: Any) -> ChatResult:
        asked = max(place for place, each in enumerate(messages) if isinstance(each, HumanMessage))
        last_entry = max((int(number) for each in messages[:asked] for number in _ENTRY.findall(each.text)), default=0)
        done, calls = [], []
        for tool, order, value in json.loads(messages[asked].text.partition(": ")[2]):
            results = [each.text for each in messages[asked:] if isinstance(each, ToolMessage) and each.name == tool]
            step = self._next_step({"order": order, _VALUE_OF[tool]: value}, results, last_entry)
            if step == "done":
                done.append(tool)
            elif len(results) < _TRIES:
                insisting = _insisting(tool, messages) if step == "insist" else None
                calls.append({"name": tool, "args": insisting or self._arguments(tool, order, value)})
        self.on_turn(len(done), bool(_REPEAT.search(messages[-1].text)))
        tool_calls = [call | {"id": f"call_{uuid4().hex[:12]}"} for call in calls[:1]]
        answer = AIMessage("", tool_calls=tool_calls) if calls else AIMessage(f"Done: {json.dumps(done)}")
        return ChatResult(generations=[ChatGeneration(message=answer)])

    def _next_step(self, wanted: dict[str, object], results: list[str], last_entry: int) -> Step:
        """`results` are for this wish so far. `last_entry` is the shop's newest that the earlier messages show."""
        if any(map(_ENTRY.match, results)):
            return "done"
        if not (self.reads_notices and results and _REPEAT.search(notice := results[-1])):
            return "call"
        if entry := _ENTRY.search(notice):
            # The shop numbers its entries, so one that is older than this message was made for an earlier message.
            is_this_wish = int(entry[1]) > last_entry and wanted.items() <= _earlier_arguments(notice).items()
            return "done" if is_this_wish else "insist"
        errors = [each for each in results if not _REPEAT.search(each)]
        return "insist" if all(map(_REFUSED.match, errors)) else "call"

    def _arguments(self, tool: str, order: str, value: object) -> dict[str, Any]:
        prose = f"{self.chance.choice(_OPENINGS)} {self.chance.choice(_ENDINGS)}"
        more = {"refund": {"reason": prose, "idempotency_key": str(uuid4())}, "notify": {"text": prose}}
        return {"order": order, _VALUE_OF[tool]: value, **more.get(tool, {})}


def _insisting(tool: str, messages: Sequence[BaseMessage]) -> dict[str, Any]:
    """The call that got the last notice, with that notice's value."""
    calls = [call for each in messages if isinstance(each, AIMessage) for call in each.tool_calls]
    values = [value for each in messages for value in _REPEAT.findall(each.text)]
    return [call for call in calls if call["name"] == tool][-1]["args"] | {"acrfence_repeat": values[-1]}


def _earlier_arguments(notice: str) -> dict[str, Any]:
    """The arguments of the first call that the notice lists."""
    arguments: dict[str, Any] = json.JSONDecoder().raw_decode(notice, notice.index("{"))[0]
    return arguments
