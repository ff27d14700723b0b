"""What the stand-ins share."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from autograd_magic.sandbox.patching import Function, Patch


class Muted:
    """What a muted call returns. It takes whatever a run, an experiment or a commit would."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __call__(self, *args: object, **kwargs: object) -> Muted:
        return self

    def __getitem__(self, key: object) -> Any:
        return self

    def __setitem__(self, key: object, value: object) -> None:
        pass

    def __iter__(self) -> Iterator[object]:
        return iter(())

    def __enter__(self) -> Muted:
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def __repr__(self) -> str:
        return "muted"

    __fspath__ = __repr__


class Tracker:
    """The stand-in for one library."""

    def __init__(self, title: str, note: Callable[[str], None], at_end: contextlib.ExitStack) -> None:
        self._sentence = f"Nothing was sent or stored with {title}."
        self._note = note
        self._at_end = at_end
        self._kept: set[int] = set()

    def muting(self, module: str, names: str, owner: str = "") -> list[Patch]:
        """Patches by which these functions of the module, or of its class `owner`, do nothing."""
        return [Patch(module, f"{owner}.{name}".lstrip("."), self._mute) for name in names.split()]

    def _mute(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        self._note_use()
        return Muted()

    def _note_use(self) -> None:
        self._note(self._sentence)

    def _keep(self, items: dict[Any, Any] | list[Any]) -> None:
        """Put these items back at the end, as they were when first given. No snapshot enters a tracker."""
        if id(items) not in self._kept:
            self._kept.add(id(items))
            self._at_end.callback(self._kept.discard, id(items))
            self._at_end.callback(_put_back, items, items.copy())

    def _keep_names(self, namespace: dict[str, Any], names: str) -> None:
        """The same for some of a module's variables."""
        if id(namespace) not in self._kept:
            self._kept.add(id(namespace))
            self._at_end.callback(self._kept.discard, id(namespace))
            self._at_end.callback(
                namespace.update, {n: namespace[n] for n in names.split() if n in namespace}
            )


def _put_back(items: Any, saved: Any) -> None:
    items.clear()
    (items.update if isinstance(items, dict) else items.extend)(saved)
