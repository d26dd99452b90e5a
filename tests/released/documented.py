"""Narrows a release's surface to the names that its user docs show. Only those are promised."""

import re

# For contributors, so it promises users nothing.
_NOT_FOR_USERS = {"architecture.md"}
# A list such as "`GET` on `/tenant`, `/agents` and `/pauses`" shows the API's routes, and no pages.
_API_ADDRESSES = re.compile(r"`[A-Z]+` on (`/[^`]*`(, | and )?)+")


def narrowed(description, checkout):
    pages = [checkout / "README.md", *(checkout / "docs").rglob("*.md"), *(checkout / "examples").rglob("*.md")]
    text = "\n".join(page.read_text() for page in pages if page.name not in _NOT_FOR_USERS)
    text = _API_ADDRESSES.sub("", text)
    code = "\n".join(re.findall(r"(?s)```.*?```|`[^`]+`", text))
    return {
        kind: {name: details for name, details in names.items() if _is_shown(kind, name, code)}
        for kind, names in description.items()
    }


def _is_shown(kind, name, code):
    if kind == "python":
        *_, owner, member = name.split(".")
        # Users construct only the classes that the docs call, and no error of ours.
        pattern = rf"\b{owner}\(" if member == "__init__" else "" if member.startswith("__") else rf"\b{member}\b"
    elif kind == "pages":
        # After a method, as in `GET /members`, an address is the API's.
        pattern = r"(?<![A-Z] )(?<![\w}])" + re.escape(name).replace(r"\{\}", r"[^/\s]+") + r"(?![\w/])"
    else:
        # Commands, routes, error codes and metrics are documented by `--help`, OpenAPI and /metrics themselves.
        pattern = name.removesuffix("_FILE") if kind == "variables" else ""
    return re.search(pattern, code) is not None
