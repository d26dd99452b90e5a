"""What is shown in a secret's place."""

import re
from collections.abc import Iterable

MASK = re.compile(r"\[secret:[0-9a-f]{8}\]")

# Where a secret starts and ends in a text, and its fingerprint.
Hit = tuple[int, int, str]


def mask(fingerprint: str) -> str:
    return f"[secret:{fingerprint[:8]}]"


def with_masks(text: str, hits: Iterable[Hit]) -> str:
    """Secrets that overlap get one mask. A mask that the text has already is left as it is."""
    standing = [(*found.span(), found[0][-9:-1]) for found in MASK.finditer(text)]
    parts: list[str] = []
    done = 0
    for start, end, fingerprint in sorted([*standing, *hits], key=lambda hit: (hit[0], -hit[1])):
        if start >= done:
            parts += (text[done:start], mask(fingerprint))
        done = max(done, end)
    return "".join(parts) + text[done:]
