"""Messages that the fence has yet to take, kept in private files so that they outlive the process."""

import hashlib
import logging
import os
import secrets
import time
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from acrfence._context import monitor

_log = logging.getLogger("acrfence")

# A file is this line, the effect's id on a line (empty for a withdrawal), then the body of the message.
_FORMAT = b"acrfence-spool/1"


class Kind(StrEnum):
    """The suffix of a file's name."""

    REPORT = "report"
    WITHDRAWAL = "withdrawal"
    # A report whose outcome the fence already has, but not its result.
    RESULT = "result"


class Entry(NamedTuple):
    """A file, named `<time>-<random>.<digest of the thread>[.sending].<kind>`. Version 0.1 named no thread."""

    name: str

    @classmethod
    def new(cls, thread: str, kind: Kind, *, sending: bool = False) -> "Entry":
        mark = ".sending" if sending else ""
        return cls(f"{time.time_ns():020d}-{secrets.token_hex(4)}.{_digest(thread)}{mark}.{kind}")

    def as_kind(self, kind: Kind) -> "Entry":
        return Entry(f"{self.name.rpartition('.')[0]}.{kind}")

    @property
    def kind(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def sending(self) -> bool:
        """Whether the process that wrote it went on to send it at once."""
        return ".sending." in self.name

    @property
    def age(self) -> float:
        written = self.name.partition("-")[0]
        return abs(time.time() - int(written) / 1e9) if written.isascii() and written.isdigit() else float("inf")

    def may_be_of(self, thread: str) -> bool:
        parts = self.name.split(".")
        return len(parts) == 2 or parts[1] == _digest(thread)


class Spool:
    def __init__(self, root: Path, key_id: str) -> None:
        self._root = root
        self.directory = root / _digest(key_id)
        self.reset()

    def reset(self) -> None:
        self._unwritten: dict[Entry, bytes] = {}

    def keep(self, entry: Entry, effect: str, body: bytes, *, flush: bool = True) -> bool:
        """Whether it reached a file. Without `flush` the file survives the process, but not a loss of power."""
        record = b"\n".join((_FORMAT, effect.encode(), body))
        try:
            with monitor.unseen():
                self._write(entry.name, record, flush=flush)
        except OSError as error:
            _log.warning("Cannot write to %s (%s), so a %s is kept in memory only.", self.directory, error, entry.kind)
            self._unwritten[entry] = record
            return False
        return True

    def entries(self) -> list[Entry]:
        """Oldest first."""
        try:
            found = [entry for entry in map(Entry, os.listdir(self.directory)) if entry.kind in tuple(Kind)]
            if found:
                self._check_private()
        except OSError:
            found = []
        return sorted({*found, *self._unwritten.copy()})

    def read(self, entry: Entry) -> tuple[str, bytes] | None:
        """The effect and the body, or None if the entry has gone. Raises ValueError for another version's."""
        try:
            record = self._unwritten.get(entry) or (self.directory / entry.name).read_bytes()
        except OSError:
            return None
        form, effect, body = record.split(b"\n", 2)
        if form != _FORMAT:
            raise ValueError("unknown format")
        return effect.decode(errors="replace"), body

    def remove(self, entry: Entry) -> None:
        """Raises OSError."""
        if self._unwritten.pop(entry, None) is None:
            (self.directory / entry.name).unlink(missing_ok=True)

    def _write(self, name: str, content: bytes, *, flush: bool) -> None:
        """Make a file whole or not at all. Raises OSError."""
        try:
            self._check_private()
        except FileNotFoundError:
            self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.directory.mkdir(mode=0o700, exist_ok=True)
            self._check_private()
        partial = self.directory / f"{name}.{secrets.token_hex(4)}.partial"
        try:
            with open(partial, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(content)
                if flush:
                    file.flush()
                    os.fsync(file.fileno())
            partial.replace(self.directory / name)
        except BaseException:
            partial.unlink(missing_ok=True)
            raise

    def _check_private(self) -> None:
        """Reports hold results, and are signed when sent: nobody else may read or plant one."""
        status = self.directory.lstat()
        if hasattr(os, "geteuid") and (status.st_uid != os.geteuid() or status.st_mode & 0o077):
            raise PermissionError("the directory is not private to this user")


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:32]
