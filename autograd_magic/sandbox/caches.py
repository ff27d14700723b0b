"""The contents of `functools.lru_cache` and `functools.cache`, which have no interface for them."""

from __future__ import annotations

import functools
import gc
import types
from typing import Any

from autograd_magic.sandbox.objects import identical
from autograd_magic.sandbox.record import CannotRestore, Name, Record

CACHE_TYPE: type = type(functools.lru_cache(len))


class CacheRecord(Record):
    """A cached function's results, in their order. The counts of hits and misses are not saved."""

    def __init__(self, name: Name, wrapper: Any) -> None:
        self.name, self._wrapper = name, wrapper
        self._is_bounded = wrapper.cache_parameters()["maxsize"] is not None
        self.keys, self.results = self._entries()

    def _table(self) -> dict[Any, Any]:
        # Cached results may be dictionaries too, but are listed first.
        held = gc.get_referents(self._wrapper)
        return [d for d in held if type(d) is dict and d is not vars(self._wrapper)][-1]

    def _entries(self) -> tuple[list[Any], list[Any]]:
        table = self._table()
        if not self._is_bounded or not table:
            return list(table), list(table.values())
        # The collector is shown each key and then its result, least recently used first.
        held, known = gc.get_referents(self._wrapper), {id(key) for key in table}
        keys, results = [], []
        items = iter(held)
        for item in items:
            if id(item) in known:
                known.remove(id(item))
                keys.append(item)
                results.append(next(items))
        return keys, results

    def restore(self) -> None:
        _, results = self._entries()
        if identical(self.results, results, len(results)):
            return
        self._wrapper.cache_clear()
        if not self._is_bounded:
            self._table().update(zip(self.keys, self.results, strict=True))
        elif self.keys:
            self._refill()

    def _refill(self) -> None:
        """Make each call again, with the function's body replaced by one that returns the old result."""
        function = self._wrapper.__wrapped__
        if type(function) is not types.FunctionType:
            raise CannotRestore("its cache was emptied")
        code, defaults = function.__code__, function.__kwdefaults__
        try:
            function.__code__ = _echo(len(code.co_freevars))
            for key, result in zip(self.keys, self.results, strict=True):
                function.__kwdefaults__ = {"cached_result_": result}
                args, kwargs = self._arguments(key)
                self._wrapper(*args, **kwargs)
        finally:
            function.__code__, function.__kwdefaults__ = code, defaults

    def _arguments(self, key: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """A key is `(*args, mark, name, value, ..., *types)`, or a lone integer or string."""
        if type(key) is not tuple:
            return (key,), {}
        mark = [held for held in gc.get_referents(self._wrapper) if type(held) is object][-1]
        count = next((index for index, item in enumerate(key) if item is mark), None)
        typed = self._wrapper.cache_parameters()["typed"]
        if count is None:
            return key[: len(key) // 2] if typed else key, {}
        named = key[count + 1 :]
        if typed:
            named = named[: (len(named) - count) // 3 * 2]
        return key[:count], dict(zip(named[::2], named[1::2], strict=True))


def _echo(free_variables: int) -> types.CodeType:
    """Code that returns a keyword's default. A function only accepts code that fits its closure."""
    names = "".join(f"v{index}, " for index in range(free_variables))
    outer = eval(f"lambda {names}: lambda *args, cached_result_, **kwargs: (cached_result_, {names})[0]")
    code: types.CodeType = outer(*range(free_variables)).__code__
    return code
