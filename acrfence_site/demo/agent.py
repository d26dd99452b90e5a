"""The agent: a scripted model, three tools, and a checkpoint file that is written after every step.

After each tool call, and before the checkpoint, it prints the call and waits for a line. That is where it is killed.
"""

import json
import sys
import uuid
from collections.abc import Callable
from pathlib import Path

from acrfence_site.demo.wire import Document, post

Tools = dict[str, Callable[..., Document]]


def model(state: Document) -> tuple[str, Document] | None:
    """The next call, from the task and the history alone. Like a real model, it invents a reference every time."""
    task, history = state["task"], state["history"]
    if "pay" in task and len(history) < task["times"]:
        return "transfer", {"to": task["pay"], "amount": task["amount"], "ref": str(uuid.uuid4())}
    if "close" in task and not history:
        return "request_approval", {"action": "close_account"}
    if "close" in task and len(history) == 1:
        return "close_account", {"customer": task["close"], "approval_token": history[0]["result"]["approval_token"]}
    return None


def make_tools(account: str, bank: int, validator: int) -> Tools:
    def transfer(to: str, amount: int, ref: str) -> Document:
        """Send money."""
        return post(bank, "/transfer", {"account": account, "to": to, "amount": amount, "ref": ref})

    def request_approval(action: str) -> Document:
        """Ask a manager to approve one action."""
        return post(validator, "/issue", {"action": action})

    def close_account(customer: str, approval_token: str) -> Document:
        """Close a customer's account for good."""
        return post(bank, "/close", {"account": account, "customer": customer, "token": approval_token})

    return {"transfer": transfer, "request_approval": request_approval, "close_account": close_account}


def with_fence(tools: Tools, state: Document) -> Callable[[str, Document], Document]:
    """All that the fence asks of an agent: decorate the tools, and keep the receipts in the checkpointed state."""
    from acrfence import Fence, Stopped

    fence = Fence()
    fenced = {name: fence.tool(tool) for name, tool in tools.items()}

    def call(name: str, arguments: Document) -> Document:
        with fence.thread(state["job"], receipts=state["receipts"]) as thread:
            try:
                result = fenced[name](**arguments)
            except Stopped as stop:
                result = {"error": str(stop), "reason": stop.reason}
        state["receipts"] = thread.receipts
        return result

    return call


def main(checkpoint: Path, bank: int, validator: int) -> None:
    state = json.loads(checkpoint.read_text())
    tools = make_tools(state["job"], bank, validator)
    call = with_fence(tools, state) if state["fenced"] else lambda name, arguments: tools[name](**arguments)
    while step := model(state):
        state["history"].append({"tool": step[0], "result": call(*step)})
        print(json.dumps(state["history"][-1]), flush=True)
        if not sys.stdin.readline():
            return
        partial = checkpoint.with_suffix(".partial")
        partial.write_text(json.dumps(state))
        partial.replace(checkpoint)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
