"""Slack's blocks, built so that nothing an agent or a person wrote can mention anyone, hide, or become markup."""

import html
import json
from collections.abc import Sequence

from slack_sdk.models.blocks import Block, MarkdownTextObject, PlainTextObject, SectionBlock

from console.presenters.calls import shorten
from console.presenters.text import spell_out

_MOST_BLOCKS = 50
_FIELD_CHARACTERS = 2_000
# Slack does not publish its limit for a whole message. Users report refusals from about 11,000 characters of text.
_MESSAGE_BYTES = 9_000
_NAME_CHARACTERS = 80


def literal(text: str) -> str:
    """On one line, so that it cannot pass for a further field, and with hidden and look-alike characters spelt out."""
    return spell_out(text.replace("\n", "\N{SYMBOL FOR NEWLINE}"))


def name(text: str) -> str:
    return f"\N{LEFT DOUBLE QUOTATION MARK}{shorten(literal(text), _NAME_CHARACTERS)}\N{RIGHT DOUBLE QUOTATION MARK}"


def plain(*lines: str) -> PlainTextObject:
    return PlainTextObject(text=html.escape("\n".join(lines), quote=False), emoji=False)


def section(*lines: str) -> SectionBlock:
    """Slack would otherwise fold a long one away behind "See more"."""
    return SectionBlock(text=plain(*lines), expand=True)


def columns(cells: Sequence[PlainTextObject]) -> list[Block]:
    """Slack lays the cells out two to a row."""
    most = SectionBlock.fields_max_length
    return [SectionBlock(fields=cells[at : at + most], expand=True) for at in range(0, len(cells), most)]


def link(url: str, words: str) -> SectionBlock:
    """The only markup. Both arguments must be ours."""
    return SectionBlock(text=MarkdownTextObject(text=f"<{url}|{words}>", verbatim=True))


def fit(blocks: Sequence[Block]) -> bool:
    """Whether Slack takes them as one message. Lengths are in bytes, which is safe however Slack counts characters."""
    for block in blocks:
        if isinstance(block, SectionBlock):
            texts = [(block.text, block.text_max_length), *((cell, _FIELD_CHARACTERS) for cell in block.fields)]
            if any(len(text.text.encode()) > most for text, most in texts if text):
                return False
    whole = json.dumps([block.to_dict() for block in blocks], ensure_ascii=False, separators=(",", ":"))
    return len(blocks) <= _MOST_BLOCKS and len(whole.encode()) <= _MESSAGE_BYTES
