"""The real settings with placeholders for what production must set. mypy's Django plugin imports this."""

import os

os.environ.update(
    DATABASE_URL="postgresql:///unused", ACRFENCE_MASTER_KEY="A" * 43, ACRFENCE_PUBLIC_URL="https://fence.example.com"
)

from acrfence_site.settings import *  # noqa: F403
