"""Talk to the agent in a terminal: python chat.py PROVIDER:MODEL"""

import os
import sys
import threading
from uuid import uuid4

from langchain.chat_models import init_chat_model
from langgraph.checkpoint.memory import InMemorySaver

from acrfence import Fence
from shop import Shop
from support import Conversation, build_agent
from webhook import listen


def confirm(question: str) -> bool:
    return input(f"{question} [y/N] ").strip().lower() in ("y", "yes")


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    fence = Fence()
    agent = build_agent(fence, Shop(), init_chat_model(sys.argv[1]), InMemorySaver())
    conversation = Conversation(fence, agent, "customer-1", f"ticket-{uuid4()}", confirm)
    if secret := os.environ.get("WEBHOOK_SECRET"):
        threading.Thread(target=listen(8765, secret, [conversation], print).serve_forever, daemon=True).start()
    print("The orders are A-1, A-2 and A-3. `/edit TEXT` replaces your last message, and `/resume` goes on.")
    while line := input("> ").strip():
        if line == "/resume":
            print(conversation.resume())
        elif line.startswith("/edit "):
            print(conversation.edit(line.removeprefix("/edit ")))
        else:
            print(conversation.say(line))


if __name__ == "__main__":
    main()
