"""Links that let whoever has them act: a password reset, an invitation, a webhook."""

import re
from collections.abc import Iterator

_LINK = re.compile(r""":/{2,4}+([^\s/?#"'<>]{1,256}+)([^\s"'<>()\[\]]{1,4096}+)""")
_WEBHOOK_HOST = re.compile(r"(?:^|\.)(?:web)?hooks?\.|^api\.telegram\.org$")
_PURPOSE = re.compile(
    r"(?<![a-z])(?:reset|recover|recovery|forgot|password|verify|verification|confirm|confirmation|activate|activation"
    r"|invite|invitation|magic|login|signin|unlock|token|hook|webhook)s?(?:password|link|email)?(?![a-z])",
    re.IGNORECASE,
)
# A step of the path, or a parameter with its name.
_PART = re.compile(r"(?:[/#]|[?&#](?P<name>[\w.;-]{1,64}+)=)(?P<value>[\w.~%+:-]{16,}+)(?!=[^=&])", re.ASCII)
_RUN = re.compile(r"[A-Za-z0-9]{10,}")
_WORDS = re.compile(r"[a-z]++|(?:[A-Z]?[a-z]{3,}+)++|[0-9]++")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-", re.IGNORECASE)
_RECORD_ID = re.compile(r"[a-z]{2,8}_[A-Za-z0-9]+")  # as in `/webhooks/we_1Mr5jULkdIwHu7ix`
_IN_A_REPOSITORY = ("/commit/", "/commits/", "/blob/", "/tree/")  # whose name may be `login` or `token-service`
_CHAIN_ADDRESS = re.compile(r"0x[0-9a-fA-F]{40}")


def tokens(text: str) -> Iterator[tuple[int, int]]:
    """Where each random part stands that follows a link's purpose. The id in `/orders/ID/confirm` comes before it."""
    text = text.replace("\\/", "//")  # JSON may escape a slash. Two in its place keep every position.
    for link in _LINK.finditer(text):
        start, end = link.span(2)
        purpose = _PURPOSE.search(text, start, end)
        after = start if _WEBHOOK_HOST.search(link[1]) else purpose.end() if purpose else end
        for part in _PART.finditer(text, start, end):
            name, value = (part["name"] or "").lower(), part["value"].rstrip(".:")
            is_id = (
                name.endswith("id")
                or (not name and _RECORD_ID.fullmatch(value) and "hook" in link[0])
                or text.endswith(_IN_A_REPOSITORY, start, part.start("value"))
                or _CHAIN_ADDRESS.fullmatch(value)
            )
            if (part.start() >= after or name == "code") and not is_id and _is_random(value):
                yield part.start("value"), part.start("value") + len(value)


def _is_random(value: str) -> bool:
    return bool(_UUID.match(value)) or any(not _WORDS.fullmatch(run) for run in _RUN.findall(value))
