"""deepagents gives its subagents the agent's tools but not its middleware, so the fence is added to them here."""

import inspect
import threading
from collections.abc import Mapping
from typing import Any

from acrfence._adapters.notes import KEY
from acrfence._errors import ConfigurationError

_lock = threading.Lock()


def runs_fenced_subagent(tool: Any, arguments: Mapping[str, Any], middleware: Any) -> bool:
    """Whether this call is to deepagents' `task`, for a subagent that is fenced. One made from a spec is, from now."""
    function = getattr(tool, "func", None)
    if not (getattr(function, "__module__", None) or "").startswith("deepagents.middleware.subagents"):
        return False
    name = arguments.get("subagent_type")
    try:
        # The tool's closure is the only place where the subagents are kept.
        graphs, prepare = _closure(function, "subagent_graphs", "_validate_and_prepare_state")
        [select] = _closure(prepare, "_select_subagent")
        specs, compile_spec = _closure(select, "subagents_by_name", "_compile_spec")
    except KeyError:
        raise ConfigurationError(
            "The subagent was not run: this version of deepagents does not let acrfence fence it. "
            "Use a version that acrfence's manual names."
        ) from None
    if not isinstance(name, str) or name not in specs:
        return True  # The tool only says that there is no such subagent.
    with _lock:
        spec = specs[name]
        if "runnable" in spec:
            return KEY in getattr(spec["runnable"], "channels", ())
        if not any(isinstance(each, type(middleware)) for each in spec.get("middleware", ())):
            fenced = {**spec, "middleware": [*spec.get("middleware", ()), middleware]}
            graphs[name] = compile_spec(fenced)["runnable"]
            specs[name] = fenced
    return True


def _closure(function: Any, *names: str) -> list[Any]:
    variables = inspect.getclosurevars(function).nonlocals
    return [variables[name] for name in names]
