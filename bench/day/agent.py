"""A support agent on LangGraph: its tools, and what can be declared of them."""

from typing import Any

import httpx
from langchain.agents import create_agent
from langchain_core.tools import StructuredTool, ToolException
from langgraph.checkpoint.memory import InMemorySaver

from acrfence import Attempt, Fence, Happened, NotHappened
from acrfence.langgraph import FenceMiddleware
from bench.day.model import Model
from bench.day.provider import LATE_SECONDS, Entry, Provider
from bench.day.script import Wish


class Shop:
    """The agent's tools. `wishes` names what each is now working on, for the provider's books."""

    def __init__(self, provider: Provider, http: httpx.Client) -> None:
        self._url, self._http = provider.url, http
        self.wishes: dict[str, Wish] = {}

    def refund(self, order: str, amount: int, reason: str, idempotency_key: str) -> str:
        """Pay money back."""
        return self._act("refund", order, amount, key=idempotency_key)

    def notify(self, order: str, topic: str, text: str) -> str:
        """Send the customer an email."""
        return self._act("notify", order, topic)

    def set_address(self, order: str, address: str) -> str:
        """Say where the order is to be sent."""
        return self._act("set_address", order, address)

    def find_email(self, attempt: Attempt) -> Happened | NotHappened:
        wanted = {"action": "notify", "order": attempt.arguments["order"], "value": attempt.arguments["topic"]}
        return self._find(wanted, attempt)

    def find_refund(self, attempt: Attempt) -> Happened | NotHappened:
        return self._find({"action": "refund", "key": attempt.key}, attempt)

    def _find(self, wanted: Entry, attempt: Attempt) -> Happened | NotHappened:
        found = [each for each in self._post("search", wanted) if each["at"] >= attempt.started.timestamp()]
        return Happened(confirmation(found[0])) if found else NotHappened()

    def _act(self, action: str, order: str, value: object, **more: str) -> str:
        try:
            request = {"wish": self.wishes[action].name, "order": order, "value": value, **more}
            return confirmation(self._post(action, request))
        except httpx.HTTPStatusError as error:
            raise ToolException(f"The shop answered {error.response.status_code}.") from error
        except httpx.HTTPError as error:
            raise ToolException(f"The shop did not answer ({type(error).__name__}).") from error

    def _post(self, route: str, body: Entry) -> Any:
        return self._http.post(f"{self._url}/{route}", json=body).raise_for_status().json()


def confirmation(entry: Entry) -> str:
    return f"Done, as entry {entry['number']}."


def declare(fence: Fence, shop: Shop, *, checks_refunds: bool) -> None:
    fence.declare("*", errors="refusals")
    fence.declare("refund", key="idempotency_key")
    fence.declare("notify", check=shop.find_email, settle=3 * LATE_SECONDS)
    fence.declare("set_address", idempotent=True)
    if checks_refunds:
        fence.declare("refund", check=shop.find_refund, settle=3 * LATE_SECONDS)


def build(model: Model, shop: Shop, fence: Fence | None) -> Any:
    functions = (shop.refund, shop.notify, shop.set_address)
    tools = [StructuredTool.from_function(function, handle_tool_error=True) for function in functions]
    middleware = [FenceMiddleware(fence)] if fence else []
    return create_agent(model, tools, middleware=middleware, checkpointer=InMemorySaver())
