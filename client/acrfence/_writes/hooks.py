"""Puts each library's hooks in place once: at the first tool, or when the application imports the library later."""

import importlib.util
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from acrfence._writes import libraries, workers

_waiting: dict[str, Callable[[Any], None]] = {
    "aiohttp": libraries.hook_aiohttp,
    "asyncio": workers.hook_asyncio,
    "concurrent.futures.thread": workers.hook_executor,
    "http.client": libraries.hook_http_client,
    "httpcore": libraries.hook_httpcore,  # beneath httpx
    "httpcore2": libraries.hook_httpcore,
    "queue": workers.hook_queue,
    "threading": workers.hook_threading,
}
_lock = threading.RLock()


def install() -> None:
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    for name in _unhooked():
        _hook(name)


def are_complete() -> bool:
    return not _unhooked()


def _unhooked() -> list[str]:
    return [name for name in list(_waiting) if sys.modules.get(name)]


def _hook(name: str) -> None:
    # A module that another thread is still importing lacks its classes. The next tool tries again.
    with _lock, suppress(AttributeError):
        if name in _waiting:
            _waiting[name](sys.modules[name])
            del _waiting[name]


class _Finder(threading.local):
    """Lets the other finders find a library, and hooks it as soon as it has loaded."""

    is_asking = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in _waiting or self.is_asking:
            return None
        self.is_asking = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.is_asking = False
        if spec and spec.loader:
            spec.loader = _Loader(spec, spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, spec: ModuleSpec, loader: Any) -> None:
        self._spec, self._loader = spec, loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        if self._spec.name in sys.modules:
            _hook(self._spec.name)


_finder = _Finder()
