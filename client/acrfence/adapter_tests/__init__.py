"""The contract tests that every adapter passes. They need pytest, and docs/how-to/write-an-adapter.md shows how."""

import os

import pytest

pytest.register_assert_rewrite(*(f"{__name__}.{part}" for part in ("_memory", "_notices", "_receipts", "_recovery")))

from acrfence.adapter_tests._memory import Memory  # noqa: E402
from acrfence.adapter_tests._notices import Attacks, Notices  # noqa: E402
from acrfence.adapter_tests._receipts import Receipts  # noqa: E402
from acrfence.adapter_tests._recovery import Recovery  # noqa: E402
from acrfence.adapter_tests._world import Crash, Declined, Reply, World, call_id, next_calls, prompt  # noqa: E402

__all__ = ["Contract", "Crash", "Declined", "Reply", "World", "call_id", "next_calls", "prompt", "world"]


class Contract(Attacks, Receipts, Memory, Recovery, Notices):
    """Subclass this, with `Chat` set to your framework's conversation.

    `Chat(world, fence, **options)` builds an agent in the thread "invoice-42", unfenced if `fence` is None.

    - Its model writes `next_calls(user_text, turns_taken, results, schemas)`, with ids from `call_id`, and reads its
      input through `world.filtered`.
    - Its tool `transfer(to, amount, idempotency_key, slip="", token="")` calls `world.transfer`, and describes `slip`
      as a single-use token. `balance()` returns 1000, and `delegate(request)` runs a subagent with the same tools.
    - Errors reach the model, except `Crash`, which ends the run.
    - A hook calls `world.passing("after the tool")` once a tool has returned, and before its result is stored.
    - `say(*turns)` runs `prompt(*turns)`, `recover(*turns)` runs it again after a kill, and `resume(reply)` resumes a
      pause. Each returns a `Reply`.
    - `mark()` and `rewind(mark)` save and restore the conversation.
    - `summarise()` replaces the history with a summary, `lose_notes()` strips its notes, and `receipts()` lists the
      receipts that it holds.
    """


@pytest.fixture
def world(fence, tmp_path):
    """A bank and a reviewer, in the tenant of the test kit's `fence` fixture."""
    world = World(os.environ["ACRFENCE_URL"], os.environ["ACRFENCE_ADMIN_TOKEN"], tmp_path)
    yield world
    world.close()
