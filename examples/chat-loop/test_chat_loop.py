"""The shared contract, run against the loop. With the server and the client installed: `pytest examples/chat-loop`."""

import copy
import json

from chat_loop import Loop, describe

from acrfence import Fence, NotPerformed
from acrfence.adapter import KEY, summary_note
from acrfence.adapter_tests import Contract, Declined, Reply, call_id, next_calls, prompt
from acrfence.adapter_tests import world as world

TEXT = {"type": "string"}
SLIP = TEXT | {"description": "A single-use token.", "default": ""}
PAYMENT = {
    "properties": {
        "to": TEXT,
        "amount": {"type": "integer"},
        "idempotency_key": TEXT,
        "slip": SLIP,
        "token": TEXT | {"default": ""},
    }
}


def scripted(messages, schemas):
    """Follows the prompt. As a provider does, it refuses a call that has no result."""
    assert sum(len(each.get("tool_calls", ())) for each in messages) == sum(each["role"] == "tool" for each in messages)
    asked = max(place for place, each in enumerate(messages) if each["role"] == "user")
    taken = sum(each["role"] == "assistant" for each in messages[asked:])
    told = [each["content"] for each in messages[asked:] if each["role"] == "tool"]
    calls = [
        {"id": call_id(arguments, f"call_{place}"), "function": {"name": name, "arguments": json.dumps(arguments)}}
        for place, (name, arguments) in enumerate(next_calls(messages[asked]["content"], taken, told, schemas))
    ]
    return {"role": "assistant", "tool_calls": calls} if calls else {"role": "assistant", "content": "done"}


class Chat(Loop):
    shown_errors = (TimeoutError, NotPerformed, Declined)

    def __init__(self, world, fence, **options):
        def transfer(to, amount, idempotency_key, slip="", token=""):
            return world.transfer(to, amount, idempotency_key)

        def delegate(request):
            self.run(None, messages := [], request)
            return messages[-1]["content"]

        tools = {"transfer": (transfer, PAYMENT), "balance": (lambda: 1000, {})}
        super().__init__(fence or Fence.disabled(), scripted, {**tools, "delegate": (delegate, {})}, **options)
        self.world, self.messages = world, []

    def filtered(self, messages):
        is_users, is_models = (lambda each: each["role"] == "user"), (lambda each: each["role"] == "assistant")
        return list(
            self.world.filtered(messages, is_users, is_models, lambda text: {"role": "system", "content": text})
        )

    def through(self, *arguments):
        result = super().through(*arguments)
        self.world.passing("after the tool")
        return result

    def reply(self, text):
        holds = self.run("invoice-42", self.messages, text)
        self.messages = json.loads(json.dumps(self.messages))
        asked = max(place for place, each in enumerate(self.messages) if each["role"] == "user")
        results = [each for each in self.messages[asked:] if each["role"] == "tool"]
        replayed = [(each.get(KEY) or {}).get("replayed", False) for each in results]
        return Reply([each["content"] for each in results], replayed, holds, self.mark())

    def say(self, *turns):
        return self.reply(prompt(*turns))

    recover = say

    def resume(self, reply):
        self.rewind(reply.saved)
        return self.reply(None)

    def mark(self):
        return copy.deepcopy(self.messages)

    def rewind(self, mark):
        self.messages = copy.deepcopy(mark)

    def summarise(self):
        summary = {"role": "system", "content": "So far: some payments."}
        self.messages = [summary | {KEY: summary_note(describe, self.messages, [summary])}]

    def lose_notes(self):
        self.messages = [{name: part for name, part in each.items() if name != KEY} for each in self.messages]

    def receipts(self):
        return self.messages[-1][KEY]["receipts"]


class TestLoop(Contract):
    Chat = Chat
