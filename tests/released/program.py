"""A user's program, written against the public interface. A release ran it once, and the tests run it again.

Stored results name these classes by module, so neither they nor this file may be renamed.
"""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from uuid import uuid4

from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool

from acrfence.langgraph import FenceMiddleware


class Rail(Enum):
    WIRE = "wire"


@dataclass
class Payment:
    amount: Decimal
    due: date
    rail: Rail
    legs: tuple[int, int]
    proof: bytes


PAYMENT = Payment(Decimal("500.10"), date(2026, 1, 31), Rail.WIRE, (1, 2), b"\x00\xff")
UNTYPED = {"amount": Decimal("500.10"), "due": date(2026, 1, 31), "rows": [1, None, "é"]}


class Model(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


class Bank:
    """Each method makes its call with a new idempotency key. `ran` lists the tools that really ran."""

    def __init__(self, fence, during=lambda: None):
        self.fence, self.during, self.ran = fence, during, []

    def pay(self, thread, receipts=()):
        """Returns the result, and the receipts to save."""

        @self.fence.tool(name="pay")
        def pay(to: str, idempotency_key: str) -> Payment:
            self.ran.append("pay")
            self.during()
            return PAYMENT

        with self.fence.thread(thread, receipts) as opened:
            return pay("Bob", str(uuid4())), opened.receipts

    def refund(self, thread):
        @self.fence.tool(name="refund")
        def refund(to, idempotency_key):
            self.ran.append("refund")
            return UNTYPED

        with self.fence.thread(thread, []):
            return refund("Bob", str(uuid4()))

    def agent(self, checkpointer, **options):
        """A LangGraph agent whose model asks for one transfer, and then stops."""

        @tool(response_format="content_and_artifact")
        def transfer(to: str, idempotency_key: str):
            """Pay someone."""
            self.ran.append("transfer")
            return "paid Bob", PAYMENT

        call = {"name": "transfer", "id": str(uuid4()), "args": {"to": "Bob", "idempotency_key": str(uuid4())}}
        model = Model(messages=iter([AIMessage("", tool_calls=[call]), AIMessage("Done.")]))
        return create_agent(
            model, [transfer], middleware=[FenceMiddleware(self.fence, **options)], checkpointer=checkpointer
        )


def config(thread):
    return {"configurable": {"thread_id": thread}}
