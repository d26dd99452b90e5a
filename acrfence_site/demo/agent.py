"""The agent: a scripted model, three tools, and a checkpoint file that is written after every step.

After each tool call, and before the checkpoint, it prints the call and waits for a line. That is where it is killed.
A task can also have the bank's first response go missing.
"""

import json
import random
import sys
import uuid
from collections.abc import Callable
from pathlib import Path

from acrfence_site.demo.wire import Document, post

Tools = dict[str, Callable[..., Document]]

_STEPS = 6
_MEMOS = ("Wages for {}", "This week's pay for {}", "{}, for the work done", "What we owe {}")


def model(state: Document) -> tuple[str, Document] | None:
    """The next call, from the task and the history alone. Like a real model, it invents a reference every time."""
    task, history = state["task"], state["history"]
    if "pay" in task and len(history) < task["times"] + task.get("lost_responses", 0):
        return "transfer", {"to": task["pay"], "amount": task["amount"], "ref": str(uuid.uuid4())}
    if "pay_each" in task:
        paid = [each["arguments"]["to"] for each in history if "confirmation" in each["result"]]
        if (to := next((name for name in task["pay_each"] if name not in paid), None)) and len(history) < _STEPS:
            memo = random.choice(_MEMOS).format(to)
            return "transfer", {"to": to, "amount": task["amount"], "ref": str(uuid.uuid4()), "memo": memo}
    if "close" in task and not history:
        return "request_approval", {"action": "close_account"}
    if "close" in task and len(history) == 1:
        return "close_account", {"customer": task["close"], "approval_token": history[0]["result"]["approval_token"]}
    return None


def make_tools(account: str, bank: int, validator: int, lost_responses: int) -> Tools:
    def transfer(to: str, amount: int, ref: str, memo: str = "") -> Document:
        """Send money."""
        nonlocal lost_responses
        answer = post(bank, "/transfer", {"account": account, "to": to, "amount": amount, "ref": ref})
        if (lost_responses := lost_responses - 1) >= 0:
            raise TimeoutError("The bank did not answer.")
        return answer

    def request_approval(action: str) -> Document:
        """Ask a manager to approve one action."""
        return post(validator, "/issue", {"action": action})

    def close_account(customer: str, approval_token: str) -> Document:
        """Close a customer's account for good."""
        return post(bank, "/close", {"account": account, "customer": customer, "token": approval_token})

    return {"transfer": transfer, "request_approval": request_approval, "close_account": close_account}


def with_fence(tools: Tools, state: Document, bank: int) -> Callable[[str, Document], Document]:
    """All that the fence asks of an agent: decorate the tools, and keep the receipts in the checkpointed state.

    The rest is what lets it recover with no person: a way to ask the bank, and catching up before the model's turn.
    An undo lets a user who edits their request take back the payment that it had led to.
    """
    from acrfence import AlreadyDone, Attempt, Done, Fence, Happened, Held, NotHappened, Stopped
    from acrfence._protocol import catching_up

    catching_up._ANSWER_SECONDS = 30  # Only for the demo, whose score must not depend on how busy the machine is.

    def find_transfer(attempt: Attempt) -> Happened | NotHappened:
        found = post(bank, "/find", {"ref": attempt.arguments["ref"]})
        return Happened(found) if found else NotHappened()

    def reverse_transfer(done: Done) -> None:
        post(bank, "/reverse", {"account": state["job"], "confirmation": done.result["confirmation"]})

    def run(name: str, arguments: Document) -> Document:
        try:
            return fenced[name](**arguments)
        except Held as held:
            if not (held.may_undo and state["task"].get("user_agrees_to_undo")):
                raise
            fence.fork(held, by="demo-user", undo=True)
            return fenced[name](**arguments)

    fence = Fence()
    fenced = {name: fence.tool(tool) for name, tool in tools.items()}
    fence.declare("transfer", check=find_transfer, undo=reverse_transfer)
    if state["task"].get("catch_up"):
        with fence.thread(state["job"], receipts=state["receipts"]) as thread:
            for missed in thread.missed():
                result = missed.result or {"error": missed.error}
                state["history"].append({"tool": missed.tool, "arguments": missed.arguments, "result": result})
        state["receipts"] = thread.receipts

    def call(name: str, arguments: Document) -> Document:
        with fence.thread(state["job"], receipts=state["receipts"]) as thread:
            try:
                result = run(name, arguments)
            except AlreadyDone as notice:
                result = {"error": str(notice), "earlier_result": notice.result}
            except Stopped as stop:
                result = {"error": str(stop), "reason": stop.reason}
            except TimeoutError as timeout:
                result = {"error": str(timeout)}
        state["receipts"] = thread.receipts
        return result

    return call


def without_fence(tools: Tools) -> Callable[[str, Document], Document]:
    def call(name: str, arguments: Document) -> Document:
        try:
            return tools[name](**arguments)
        except TimeoutError as timeout:
            return {"error": str(timeout)}

    return call


def main(checkpoint: Path, bank: int, validator: int) -> None:
    state = json.loads(checkpoint.read_text())
    tools = make_tools(state["job"], bank, validator, state["task"].get("lost_responses", 0))
    call = with_fence(tools, state, bank) if state["fenced"] else without_fence(tools)
    while step := model(state):
        state["history"].append({"tool": step[0], "arguments": step[1], "result": call(*step)})
        print(json.dumps(state["history"][-1]), flush=True)
        if not sys.stdin.readline():
            return
        partial = checkpoint.with_suffix(".partial")
        partial.write_text(json.dumps(state))
        partial.replace(checkpoint)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
