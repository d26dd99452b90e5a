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
    """Subclass this, with `Chat` set to your framework's conversation."""


@pytest.fixture
def world(fence, tmp_path):
    """A bank and a reviewer, in the tenant of the test kit's `fence` fixture."""
    world = World(os.environ["ACRFENCE_URL"], os.environ["ACRFENCE_ADMIN_TOKEN"], tmp_path)
    yield world
    world.close()
