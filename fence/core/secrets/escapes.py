"""Reading a text through its escapes: JSON's, Python's, a URL's, HTML's and a shell's, one inside another."""

import html
import re
from bisect import bisect_right
from functools import cached_property, lru_cache

_LAYERS = 3
# Each layer of JSON doubles the backslashes, so a run of them counts as one.
_ESCAPE = re.compile(
    r"""
    \\++(?:u[dD][89abAB][0-9a-fA-F]{2}\\++u[0-9a-fA-F]{4} | u[0-9a-fA-F]{4} | U000[0-9a-fA-F]{5}
         | x[c-f][0-9a-f](?:\\++x[89ab][0-9a-f]){1,3} | x[0-9a-fA-F]{2} | [bfnrt] | )
    | %[c-fC-F][0-9a-fA-F](?:%[89abAB][0-9a-fA-F]){1,3} | %[0-9a-fA-F]{2}
    | &(?:\#[0-9]{1,6}|\#[xX][0-9a-fA-F]{1,5}|amp|lt|gt|quot|apos);
    | '"'"' | '\\++''
    """,
    re.VERBOSE | re.ASCII,
)
_LETTERS = {"": "", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}


class Unescaped:
    """`text` has no escapes, no backslashes, and a space for each `+`.

    A secret that itself looks escaped, such as `a%41\\n`, changes too. So compare only one `Unescaped` with another.
    """

    def __init__(self, written: str) -> None:
        self._layers: list[str] = []
        while len(self._layers) < _LAYERS and (plain := _ESCAPE.sub(lambda m: _meaning(m[0]), written)) != written:
            self._layers.append(written)
            written = plain
        self.text = written.replace("+", " ")

    def written_at(self, position: int) -> int:
        """The position in the written text of a position in `text`."""
        for ends, shifts in self._shifts:
            position += shifts[bisect_right(ends, position)]
        return position

    @cached_property
    def _shifts(self) -> list[tuple[list[int], list[int]]]:
        """For each layer, innermost first: from where in its plain form the written one is ahead, and by how much."""
        found = []
        for written in reversed(self._layers):
            ends, shifts = [], [0]
            for escape in _ESCAPE.finditer(written):
                size = len(_meaning(escape[0]))
                # A bare backslash belongs to the character after it.
                ends.append(escape.start() - shifts[-1] + max(size, 1))
                shifts.append(shifts[-1] + len(escape[0]) - size)
            found.append((ends, shifts))
        return found


@lru_cache(maxsize=1024)
def _meaning(escape: str) -> str:
    if escape[0] in "&'":
        return html.unescape(escape) if escape[0] == "&" else "'"
    code = escape.replace("\\", "")
    if code in _LETTERS:
        return _LETTERS[code]
    data = bytes.fromhex(re.sub("[%xuU]", "", code))
    try:
        return data.decode({"u": "utf-16-be", "U": "utf-32-be"}.get(code[0], "utf-8"))
    except UnicodeDecodeError:  # `\xe9` is Python's way to write é
        return data.decode("latin-1")
