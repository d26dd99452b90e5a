"""Finding the mistakes in a condition when its policy is saved."""

from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache
from typing import Any

import re2
from celpy.celparser import CELParseError, CELParser
from celpy.evaluation import celstr
from lark import Token, Tree

from fence.core.arguments import paths
from fence.core.limits import AMOUNT_DIGITS
from fence.core.policy.settings import as_amount

MACROS = ("all", "exists", "exists_one", "filter", "map")
_METHODS = {"size": 0, "contains": 1, "startsWith": 1, "endsWith": 1, "matches": 1, "lowerAscii": 0}
_FUNCTIONS = ("has", "size", "int", "double", "string")  # each of one argument
_GIVE_VALUES = ("size", "int", "double", "string", "lowerAscii", "filter", "map")  # never true or false
_DEEPEST = 100  # nodes of the tree, which the evaluator follows by recursion; a pair of brackets takes ten
_QUIET = re2.Options()
_QUIET.log_errors = False


class Mistake(ValueError):
    """Something wrong in a condition's text, at `offset`."""

    def __init__(self, offset: int, problem: str) -> None:
        super().__init__(problem)
        self.offset = offset


@lru_cache(maxsize=4096)
def compiled(text: str) -> tuple[Tree[Token], tuple[str, ...]]:
    """The condition's tree, and the fields that it names. Raises Mistake."""
    try:
        tree = CELParser().parse(text)
    except CELParseError as error:
        lines = text.split("\n")
        offset = sum(len(line) + 1 for line in lines[: (error.line or 1) - 1]) + (error.column or 1) - 1
        raise Mistake(offset, "this is not valid CEL. Compare with ==, and join with && or ||.") from None
    fields = tuple(dict.fromkeys(_check(tree, {"args"}, 0)))
    _check_truth(tree)
    return tree, fields


def _check_truth(node: Any) -> None:
    """Refuse what is never true or false where one is needed, such as the "EUR" of `args.c == "USD" || "EUR"`."""
    node = _innermost(node)
    if node.data in ("conditionalor", "conditionaland"):
        for side in node.children:
            _check_truth(side)
        return
    called = node.children[node.data == "member_dot_arg"] if node.data in ("ident_arg", "member_dot_arg") else None
    if (
        node.data in ("addition", "multiplication", "list_lit", "map_lit")
        or (node.data == "literal" and token(node).type != "BOOL_LIT")
        or called in _GIVE_VALUES
        or _field(node) == ""
    ):
        raise Mistake(getattr(node.meta, "start_pos", 0), "this must be true or false, as in args.amount > 1000.")


def number_of(literal: Token) -> Decimal | None:
    """A number as it was written. The library would round a fraction, and refuse an integer past 64 bits."""
    if literal.type not in ("INT_LIT", "UINT_LIT", "FLOAT_LIT"):
        return None
    written = literal.lower().removesuffix("u")
    if (number := as_amount(int(written, 16) if "x" in written else written)) is None:
        raise Mistake(literal.start_pos or 0, f"a number has at most {AMOUNT_DIGITS} digits on each side of its point.")
    return number


def _text_of(node: Any) -> str | None:
    """The value of a string in quotes, and None for anything else."""
    node = _innermost(node)
    if node.data != "literal" or "STRING" not in token(node).type:
        return None
    if "\n" in token(node):  # the library would drop it
        raise Mistake(node.meta.start_pos, "write a line break inside quotes as \\n.")
    try:
        return str(celstr(token(node))).encode().decode()
    except (ValueError, OverflowError):
        raise Mistake(node.meta.start_pos, "an escape in this text stands for no character.") from None


def _check(node: Any, names: set[str], depth: int) -> Iterator[str]:
    """Refuse what could never be worked out, and give the paths of the fields below this node."""
    if not isinstance(node, Tree):
        return
    at, children = getattr(node.meta, "start_pos", 0), node.children
    if depth > _DEEPEST:
        raise Mistake(at, "this is nested too deeply.")
    if path := _field(node):
        yield path
        return
    if node.data == "ident" and children[0] not in names:
        raise Mistake(
            at, f"{str(children[0])!a} is not known. Write args.{children[0]} for a field, and text in quotes."
        )
    if node.data in ("dot_ident", "dot_ident_arg", "member_object") or (
        node.data == "literal" and token(node).type == "BYTES_LIT"
    ):
        raise Mistake(at, "arguments are JSON, so a condition has no messages, packages or bytes.")
    if node.data == "literal":
        number_of(token(node))
        _text_of(node)
    if node.data == "mapinits":
        keys = [_text_of(key) for key in children[::2]]
        if None in keys or len(set(keys)) < len(keys):
            raise Mistake(at, 'each key must be text in quotes, and stand once, as in {"USD": 1000, "EUR": 900}.')
    if node.data in ("ident_arg", "member_dot_arg"):
        name = next(child for child in children if isinstance(child, Token))
        given, at = children[-1].children if children[-1] is not name else [], name.start_pos or at
        if node.data == "member_dot_arg" and name in MACROS:
            if len(given) != 2 or (variable := _innermost(given[0])).data != "ident" or token(variable) == "args":
                raise Mistake(at, f"write it as in args.items.{name}(item, item.price > 10).")
            yield from _check(children[0], names, depth + 1)
            yield from _check(given[1], {*names, token(variable)}, depth + 1)
            return
        wanted = _METHODS.get(name) if node.data == "member_dot_arg" else 1 if name in _FUNCTIONS else None
        if wanted != len(given):
            known = ", ".join(sorted({*MACROS, *_METHODS, *_FUNCTIONS}))
            raise Mistake(at, f"there is no {str(name)!a} with these arguments. The functions are: {known}.")
        if name == "has" and _innermost(given[0]).data != "member_dot":
            raise Mistake(at, "write it as in has(args.amount).")
        if name == "matches":
            _check_pattern(_innermost(given[0]))
    for child in children:
        yield from _check(child, names, depth + 1)


def _check_pattern(node: Any) -> None:
    if (pattern := _text_of(node)) is None:
        raise Mistake(node.meta.start_pos, "the pattern must be written in the condition, in quotes.")
    try:
        re2.compile(pattern, _QUIET)
    except re2.error:
        raise Mistake(node.meta.start_pos, "this is not a valid RE2 pattern.") from None


def _innermost(node: Any) -> Any:
    """The grammar wraps each value in a node for every level of precedence."""
    while len(node.children) == 1 and isinstance(node.children[0], Tree) and node.data not in ("list_lit", "map_lit"):
        node = node.children[0]
    return node


def token(node: Any) -> Token:
    found: Token = node.children[0]
    return found


def _field(node: Any) -> str | None:
    """The path of `args.a.b` or `args["a"]`, "" for `args` itself, and None for anything else."""
    if node.data == "ident":
        return "" if token(node) == "args" else None
    if node.data not in ("member_dot", "member_index") or (holder := _field(_innermost(node.children[0]))) is None:
        return None
    if node.data == "member_dot":
        return paths.child(holder, str(node.children[1]))
    key = _text_of(node.children[1])
    return None if key is None else paths.child(holder, key)
