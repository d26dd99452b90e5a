"""A support agent that refunds orders, changes addresses and sends mail, each once."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import ToolErrorMiddleware, ToolRetryMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver

from acrfence import Attempt, Fence, Happened, NotHappened
from acrfence.langgraph import FenceMiddleware
from shop import Declined, Shop


def build_agent(fence: Fence, shop: Shop, model: BaseChatModel, checkpointer: BaseCheckpointSaver[Any]) -> Any:
    def look_up(order: str) -> str:
        """Give an order's price and address."""
        return f"price: {shop.prices.get(order, 'no such order')}, address: {shop.addresses.get(order, 'none')}"

    def refund(order: str, amount: int, idempotency_key: str = "") -> str:
        """Refund an order, in whole or in part."""
        shop.refund(order, amount, idempotency_key)
        return f"Refunded {amount} on {order}."

    def set_address(order: str, address: str) -> str:
        """Set where an order is shipped."""
        shop.addresses[order] = address
        return f"{order} ships to {address}."

    def send_mail(order: str, text: str) -> str:
        """Mail the customer of an order."""
        shop.send(order, text)
        return "Sent."

    def find_mail(attempt: Attempt) -> Happened | NotHappened:
        since = attempt.started - timedelta(seconds=1)  # The mail service's clock may be behind the fence's.
        recent = [{"order": mail.order, "text": mail.text} for mail in shop.outbox if mail.sent >= since]
        return Happened("Sent.") if attempt.arguments in recent else NotHappened()

    fence.declare("refund", key="idempotency_key", not_performed=(Declined,))
    fence.declare("set_address", idempotent=True)
    fence.declare("send_mail", check=find_mail)

    middleware: list[Any] = [
        ToolErrorMiddleware(lambda error, _: str(error) if isinstance(error, Declined) else None),
        ToolRetryMiddleware(max_retries=1, retry_on=(TimeoutError,)),
        FenceMiddleware(fence, read_only=["look_up"]),  # Last, so that it sees each retry.
    ]
    tools = [look_up, refund, set_address, send_mail]
    return create_agent(model, tools, middleware=middleware, checkpointer=checkpointer)


class Conversation:
    """One customer's conversation. `confirm` puts a yes-or-no question to them."""

    def __init__(self, fence: Fence, agent: Any, customer: str, ticket: str, confirm: Callable[[str], bool]) -> None:
        self._fence, self._agent, self._customer, self._confirm = fence, agent, customer, confirm
        # The ticket names the thread, so the name is the same after a restart.
        self._config: RunnableConfig = {"configurable": {"thread_id": ticket}}

    def say(self, text: str) -> str:
        return self._run({"messages": text}, self._config)

    def edit(self, text: str) -> str:
        """Replace the customer's last message. What was done for it stays done."""
        history = self._agent.get_state_history(self._config)
        asked = next(step for step in history if step.metadata["source"] == "input")
        return self._run({"messages": text}, asked.parent_config or asked.config)

    def resume(self) -> str:
        """Go on after a restart, or once a reviewer has decided."""
        return self._run(None, self._config)

    def waits_for(self) -> str | None:
        """The review at which the conversation is paused, if any."""
        return next((pause.value["review"] for pause in self._agent.get_state(self._config).interrupts), None)

    def _run(self, request: dict[str, str] | None, config: RunnableConfig) -> str:
        state = self._agent.invoke(request, config)
        if not state.get("__interrupt__"):
            return str(state["messages"][-1].text)
        hold = state["__interrupt__"][0].value
        if not hold["caller_may_fork"]:
            return str(hold["for_user"])
        if not self._confirm(hold["for_user"]):
            return "That step was not taken."
        self._fence.fork(hold, by=self._customer)
        return self.resume()
