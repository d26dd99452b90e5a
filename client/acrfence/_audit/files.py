"""The files that the audit commands read and write, and their progress line."""

import contextlib
import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from acrfence._audit import Untrue
from acrfence._audit.notes import Key
from acrfence._audit.report import CHECKPOINT_HEADING
from acrfence._errors import ConfigurationError

_TAIL_BYTES = 1 << 20


def trusted_keys(given: str) -> list[Key]:
    """A key, or a file with one on each line, or with what GET /ledger/key answered."""
    try:
        text = Path(given).read_text(encoding="utf-8-sig") if os.path.exists(given) else given
        if text.lstrip().startswith("{"):
            published = json.loads(text)
            text = " ".join([published["key"], *published.get("retired", [])])
        return [Key.parse(word) for word in text.split() or [""]]
    except (Untrue, OSError, ValueError, LookupError, TypeError):
        raise ConfigurationError(
            "--key is neither a ledger's key nor a readable file that holds one. GET /api/v1/ledger/key gives it."
        ) from None


def checkpoint_in(path: Path) -> str:
    """From a note, a witness's state, the answer of GET /ledger/checkpoint, a report, or the last line of a bundle."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        text = file.read().decode(errors="replace").replace("\r\n", "\n").strip()
    for candidate in (text, text.rpartition("\n")[2]):
        with contextlib.suppress(ValueError, LookupError, TypeError):
            return str(json.loads(candidate)["checkpoint"])
    if "\n\n\N{EM DASH} " not in text:
        raise ConfigurationError(f"{path} holds no checkpoint.")
    return text.rpartition(f"\n{CHECKPOINT_HEADING}\n")[2] + "\n"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A private file that takes the place of `path` only once it is whole and on disk."""
    if path.exists() and not path.is_file():  # a pipe or a device
        with path.open("wb") as special:
            yield special
        return
    try:
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


class Progress:
    """On standard error: redrawn on a terminal, and elsewhere a line every ten seconds."""

    def __init__(self, verb: str, total: int, *, quiet: bool) -> None:
        self._verb, self._total, self._quiet, self._terminal = verb, total, quiet, sys.stderr.isatty()
        self._pause = 0.2 if self._terminal else 10.0
        self._due = time.monotonic() + self._pause

    def show(self, done: int) -> None:
        if self._total and not self._quiet and time.monotonic() >= self._due:
            self._due = time.monotonic() + self._pause
            print(f"{self._verb} {done / self._total:.0%}", end="\r" if self._terminal else "\n", file=sys.stderr)
