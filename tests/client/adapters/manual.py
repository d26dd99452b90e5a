"""Runs the pages of the manual."""

import linecache
import re
from pathlib import Path

DOCS = Path(__file__).resolve().parents[3] / "docs" / "how-to"


def run_page(name, **given):
    """Runs the Python blocks of a page of the manual, in order."""
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / name).read_text(), re.DOTALL)
    assert blocks
    scope = {"__name__": "page", **given}
    for place, block in enumerate(blocks):
        # smolagents reads a tool's source.
        file = f"{name}:{place}"
        linecache.cache[file] = len(block), None, block.splitlines(keepends=True), file
        exec(compile(block, file, "exec"), scope)
    return scope
