"""A user's program with what the second release added: conditions, limits, private arguments and catch-up."""

from uuid import uuid4

from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.tools import tool

from acrfence.langgraph import FenceMiddleware
from tests.released.program import Model

DIGEST_KEY = "the digest key of the frozen releases"
POLICY = """
tools:
  lend:
    deny_when: args.amount > 1000
    limits:
      - {sum: amount, max: 900, per: tenant, over: block}
"""


class Lender:
    """`ran` lists the tools that really ran."""

    def __init__(self, fence):
        self.fence, self.ran = fence, []

    def lend(self, thread, amount):
        @self.fence.tool(name="lend", private=["ssn"])
        def lend(ssn: str, amount: int) -> str:
            self.ran.append("lend")
            return f"lent {amount} to {ssn}"

        with self.fence.thread(thread, []):
            return lend("078-05-1120", amount)

    def agent(self, checkpointer, *, calls):
        """A LangGraph agent whose model asks for one notice to be sent, if it `calls`, and then stops."""

        @tool
        def remind(to: str):
            """Remind a borrower."""
            self.ran.append("remind")
            return "reminded Bob"

        call = AIMessage("", tool_calls=[{"name": "remind", "id": str(uuid4()), "args": {"to": "Bob"}}])
        model = Model(messages=iter([call, AIMessage("Done.")][0 if calls else 1 :]))
        middleware = FenceMiddleware(self.fence, catch_up=True)
        return create_agent(model, [remind], middleware=[middleware], checkpointer=checkpointer)
