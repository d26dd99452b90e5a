"""Entries as CSV that Excel opens as it is, with one line for each and no cell that runs."""

import codecs
import re
from collections.abc import Callable, Iterator
from functools import lru_cache

from fence.core import jsontext
from fence.db.scope import acting_for
from fence.ledger import reading
from fence.ledger.reading import Extract, Row
from fence.queries import threads

_OWN_COLUMNS = ("agent", "thread", "thread_name", "tool", "verdict", "decision", "reason", "state", "effect", "review")
COLUMNS = ("position", "time_utc", "kind", "actor_type", "actor", *_OWN_COLUMNS, "details", "payload", "entry")

_NAMES_KEPT = 10_000
_CELL_UNITS = 32_000  # Excel spills a cell of over 32,767 UTF-16 units into the next row
_FORMULA = "=+\\-@\uff1d\uff0b\uff0d\uff20"
# Where the list separator is a semicolon, Excel starts a new cell after each one, whatever the quotes say.
_RUNS = re.compile(f'(^|;)(?=[\\s"\ufeff\u200b]*[{_FORMULA}])')
# What Excel would take for a number or a date, and so round or rewrite.
_CONVERTS = re.compile(r"[\d\s.,:/%eE+-]*\d[\d\s.,:/%eE+-]*")
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def write(extract: Extract) -> tuple[int, Iterator[bytes]]:
    """How many lines there will be, and the lines."""
    return extract.stop - extract.start + 1, _lines(extract)


def _lines(extract: Extract) -> Iterator[bytes]:
    yield codecs.BOM_UTF8 + ",".join(COLUMNS).encode() + b"\r\n"

    @lru_cache(maxsize=_NAMES_KEPT)
    def thread_name(thread: str) -> str:
        with acting_for(extract.tenant_id):
            return threads.names(extract.tenant_id, [int(thread)]).get(int(thread), "")

    yield from (_line(row, thread_name) for row in reading.rows(extract))


def _line(row: Row, thread_name: Callable[[str], str]) -> bytes:
    entry = jsontext.loads_stored(row.body)
    data, actor = entry["data"], entry["actor"]
    own = {name: str(data.pop(name, "")) for name in _OWN_COLUMNS}
    if own["thread"] and not own["thread_name"]:
        own["thread_name"] = thread_name(own["thread"])
    cells = [
        str(row.position),
        entry["at"][:19].replace("T", " "),
        *map(_cell, (entry["kind"], actor["type"], actor["name"])),
        *(text if name == "thread" else _cell(text) for name, text in own.items()),
        _cell(_readable(jsontext.dumps(data)) if data else ""),
        _cell(_readable(row.payload or b"")),
        entry["id"],
    ]
    return ",".join(cells).encode() + b"\r\n"


def _readable(ascii_json: bytes) -> str:
    """The same JSON, with other scripts as letters and not as escapes."""
    unescaped = re.sub(r"\\\\|\\u(?!00[0-7])([0-9a-f]{4})", _character, ascii_json.decode("ascii"))
    return unescaped.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def _character(escape: re.Match[str]) -> str:
    return chr(int(escape[1], 16)) if escape[1] else escape[0]


def _cell(text: str) -> str:
    text = _RUNS.sub(r"\1'", _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text))
    if len(text) < 300 and _CONVERTS.fullmatch(text):
        text = f"'{text}"
    if len(text) * 2 > _CELL_UNITS and len(units := text.encode("utf-16-le")) > _CELL_UNITS * 2:
        text = units[: _CELL_UNITS * 2].decode("utf-16-le", "ignore") + " [cut; the bundle has the rest]"
    return '"' + text.replace('"', '""') + '"' if text else ""
