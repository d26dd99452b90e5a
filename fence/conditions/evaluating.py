"""Working out a tool's conditions for one call."""

from collections.abc import Callable, Iterable
from decimal import DecimalException
from hashlib import blake2b
from typing import Any

from celpy.celtypes import BoolType
from celpy.evaluation import Activation, CELEvalError, Evaluator

from fence.conditions.checking import MACROS, compiled, number_of, token
from fence.conditions.operators import OPERATORS, Missing, Private, Stuck, index, kind_of, truth
from fence.core import jsontext, limits
from fence.core.arguments import paths
from fence.core.deciding.guards import is_private, private_problem, values_at
from fence.core.jsontext import Json
from fence.core.policy import ToolPolicy
from fence.core.policy.settings import CONDITIONS
from fence.core.types import Condition

_WRONG_TYPE = (CELEvalError, DecimalException, TypeError, ValueError)


class _TooCostly(Exception):
    pass


def work_out(arguments: Json, rules: ToolPolicy, key: bytes) -> tuple[Condition, ...]:
    texts = ((setting, getattr(rules, setting)) for setting in CONDITIONS)
    return tuple(_work_out(setting, text, arguments, key) for setting, text in texts if text)


def _work_out(setting: str, text: str, arguments: Json, key: bytes) -> Condition:
    tree, fields = compiled(text)
    met, problem = None, ""
    try:
        activation = Activation(vars={"args": arguments}, functions=OPERATORS)
        met = bool(truth(_Evaluator(tree, activation, [limits.CONDITION_STEPS]).evaluate()))
    except Private:
        hidden = (field for field in fields if any(map(is_private, values_at(arguments, paths.steps(field)))))
        problem = private_problem(next(hidden, ""))
    except Stuck as stuck:
        problem = str(stuck)
    except _TooCostly:
        problem = f"It takes more than {limits.CONDITION_STEPS:,} steps for these arguments."
    except _WRONG_TYPE:
        problem = "A value is of the wrong type, or out of range."
    values = [list(values_at(arguments, paths.steps(field))) for field in fields] if met is not False else None
    digest = blake2b(jsontext.dumps(values), key=key, digest_size=8, person=b"condition").hexdigest()
    return Condition(setting, text, met, problem, fields, digest)


class _Evaluator(Evaluator):
    def __init__(self, ast: Any, activation: Activation, steps_left: list[int], *, predicate: bool = False) -> None:
        super().__init__(ast, activation)
        self._steps_left, self._predicate, self._maps = steps_left, predicate, set[int]()

    def sub_evaluator(self, ast: Any) -> "_Evaluator":
        return _Evaluator(ast, self.activation, self._steps_left, predicate=id(ast) not in self._maps)

    def evaluate(self, context: Any = None) -> Any:
        value = super().evaluate(context)
        return truth(value) if self._predicate else value

    def member(self, tree: Any) -> Any:
        """Every value passes through here. The library would carry an error on as a value, which counts as true."""
        value: Any = super().member(tree)
        if isinstance(value, CELEvalError):
            raise TypeError
        size = len(value) if isinstance(value, str | list | dict) else 0
        self._steps_left[0] -= 1 + size // (1000 if isinstance(value, str) else 10)
        if self._steps_left[0] < 0:
            raise _TooCostly
        return BoolType(value) if isinstance(value, bool) else value

    def literal(self, tree: Any) -> Any:
        number = number_of(token(tree))
        return super().literal(tree) if number is None else number

    def member_dot(self, tree: Any) -> Any:
        return index(self.visit(tree.children[0]), str(tree.children[1]), named=True)

    def member_dot_arg(self, tree: Any) -> Any:
        name = tree.children[1]
        if name == "map":
            self._maps.add(id(tree.children[2].children[1]))
        if name in MACROS:
            items = self.visit(tree.children[0])
            if kind_of(items) not in ("a list", "an object"):
                raise Stuck(f"`{name}` needs a list.")
            if name in ("all", "exists"):
                return _combine(self.build_macro_eval(tree), items, decisive=name == "exists")
        return super().member_dot_arg(tree)

    def macro_has_eval(self, exprlist: Any) -> BoolType:
        """An optional parameter that was left out usually arrives as null, so null counts as absent."""
        try:
            return BoolType(self.visit_children(exprlist)[0] is not None)
        except Missing:
            return BoolType(False)

    def conditionalor(self, tree: Any) -> Any:
        return self._either(tree, decisive=True)

    def conditionaland(self, tree: Any) -> Any:
        return self._either(tree, decisive=False)

    def _either(self, tree: Any, *, decisive: bool) -> Any:
        if len(tree.children) == 1:
            return self.visit(tree.children[0])
        return _combine(self.visit, tree.children, decisive=decisive)


def _combine(evaluate: Callable[[Any], Any], parts: Iterable[Any], *, decisive: bool) -> BoolType:
    """`||` and `exists`, or `&&` and `all`. In CEL, a part that decides the result makes up for an error in another."""
    first_error = None
    for part in parts:
        try:
            if bool(truth(evaluate(part))) is decisive:
                return BoolType(decisive)
        except (Stuck, *_WRONG_TYPE) as error:
            first_error = first_error or error
    if first_error:
        raise first_error
    return BoolType(not decisive)
