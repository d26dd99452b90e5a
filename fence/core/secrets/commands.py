"""Passwords on a command line, where only the program and the flag say what a word is: `mysql -pHunter2`."""

import re
from collections.abc import Iterator
from itertools import pairwise

# Between two words: spaces, or the `', '` of a list that an error has printed.
_GAP = r"""(?:\\?['"],\ ?(?=\\?['"])|[ \t]++)"""
_WORD = r"""(?:'([^'\n]{1,512}+)'|\\?"([^"\n]{1,512}?)\\?"|(?!-)([^\s'";|]{1,512}+))"""
_AFTER_USER = r"""(?:'[^':\n]{0,128}+:([^'\n]{1,512}+)'|\\?"[^":\n]{0,128}+:([^"\n]{1,512}?)\\?"
                    |[^\s'":]{0,128}+:(?:'([^'\n]{1,512}+)'|"([^"\n]{1,512}+)"|([^\s'";|]{1,512}+))
                    |['"]?([^\s'":]{8,512}+):(?![^\s'"]))"""  # with no password, the user is an API key
_FLAGS = {
    r"mysql[a-z]*|mariadb(?:-[a-z]+)?|7z[ar]?|unrar": rf"-p{_WORD}",
    r"sshpass|mongo[a-z]*|(?:docker|podman|az|oc|registry)\W{1,4}login": rf"-p{_GAP}?{_WORD}",
    r"sqlcmd|bcp|zip|unzip|ipmitool|mosquitto_[ps]ub": rf"-P{_GAP}?{_WORD}",
    r"(?:redis|valkey)-cli": rf"-a{_GAP}{_WORD}",
    r"ldap[a-z]+": rf"-w{_GAP}{_WORD}",
    r"curl": rf"(?:-[a-zA-Z]{{0,6}}[uU]{_GAP}?|--(?:proxy-)?user(?:=|{_GAP})){_AFTER_USER}",
}
_START = r"""(?<![^\s'"])"""
_PROGRAM = re.compile(rf"""(?<![\w-])(?:{"|".join(f"({names})" for names in _FLAGS)})(?:\.exe)?(?=[\s'"\\])""")
_FLAG = [re.compile(_START + flag, re.VERBOSE) for flag in _FLAGS.values()]
_END = re.compile(r"(?<!\\)\n| &&|\ \||; ")
# These need no program's name.
_LONG_FLAG = re.compile(
    rf"--(?:[a-z]++-){{0,2}}?(?:password|passwd|passphrase|pass|secret|api-key|(?<!page-)(?<!ing-)(?<!next-)token){_GAP}{_WORD}"
)
_VARIABLE = re.compile(rf"(?:PASSWORD|PASSWD|SSHPASS)={_WORD}")  # `PGPASSWORD=x`, in which no word is a label
_SQL = re.compile(r"(?:IDENTIFIED (?:WITH \w{1,40} )?BY|PASSWORD) '([^'\n]{1,512}+)'", re.IGNORECASE)


def passwords(text: str) -> Iterator[tuple[int, int]]:
    """Where each starts and ends."""
    found = [*_SQL.finditer(text)] if " '" in text else []
    if "PASS" in text:
        found += _VARIABLE.finditer(text)
    if "--" in text:
        found += _LONG_FLAG.finditer(text)
    if " -" in text or "'-" in text or '"-' in text:
        found += _after_flags(text)
    for match in found:
        start, end = match.span(match.lastindex or 0)
        if text[start] != "$":  # `-p$DB_PASSWORD` only names it
            yield start, end


def _after_flags(text: str) -> Iterator[re.Match[str]]:
    """A program's flags end with its command. `sshpass -p x ssh -p 22` has one password, so the first flag counts."""
    by_kind: dict[int, list[int]] = {}
    for program in _PROGRAM.finditer(text):
        by_kind.setdefault(program.lastindex or 0, []).append(program.end())
    for kind, starts in by_kind.items():
        for start, stop in pairwise([*starts, len(text)]):
            flag = _FLAG[kind - 1].search(text, start, stop)
            if flag and not _END.search(text, start, flag.start()):
                yield flag
