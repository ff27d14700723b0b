"""Weights & Biases: a new run is one of wandb's own disabled runs, and an older run is sent nothing."""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections.abc import Iterator
from typing import Any

from autograd_magic.sandbox.patching import Function, Patch
from autograd_magic.sandbox.trackers.tracker import Tracker

_SENDING = "log_* save watch unwatch alert define_metric use_* link_* mark_preempting"
# `wandb.init` and `wandb.finish` bind these, besides the functions above.
_CURRENT = "run config summary log"


class DisabledWandb(Tracker):
    def patches(self) -> list[Patch]:
        self._logged: dict[int, dict[str, Any]] = {}  # by the id of an older run's summary
        return [
            Patch("wandb.sdk.wandb_init", "init", self._init),
            Patch("wandb", "log", self._log_to_current),
            Patch("wandb.sdk.wandb_run", "Run.log", self._log),
            Patch("wandb.sdk.wandb_run", "Run.__exit__", lambda original, run, *error: run.finish() and None),
            Patch("wandb.sdk.wandb_summary", "Summary._update", self._update_summary),
            Patch("wandb.sdk.wandb_summary", "Summary._as_dict", self._read_summary),
            *(
                Patch("wandb.sdk.wandb_config", f"Config.{name}", self._configure)
                for name in ("__setitem__", "__setattr__", "update", "setdefaults")
            ),
            # It asks Jupyter's server for the notebook's name.
            Patch("wandb.jupyter", "notebook_metadata", lambda original, *args, **kwargs: {}),
            *self.muting("wandb", f"login agent sweep {_SENDING}"),
            *self.muting("wandb.sdk.wandb_run", f"finish finish_artifact upsert_* {_SENDING}", owner="Run"),
            # All else that an older run sends to its service process.
            *self.muting("wandb.sdk.interface.interface", "InterfaceBase.publish_*"),
            *self.muting("wandb.sdk.artifacts.artifact", "Artifact.save Artifact.link Artifact.delete"),
        ]

    def _init(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        self._note_use()
        self._keep_names(vars(sys.modules["wandb"]), _CURRENT)
        call = inspect.signature(original).bind(*args, **kwargs)
        call.arguments["mode"] = "disabled"
        with _session_left_as_it_is():
            return original(*call.args, **call.kwargs)

    def _log_to_current(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        """`wandb.log` is a method that was bound before its class was patched."""
        run = sys.modules["wandb"].run
        return run.log(*args, **kwargs) if run else original(*args, **kwargs)

    def _log(self, original: Function, run: Any, /, data: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        run.summary.update(data)

    def _update_summary(self, original: Function, summary: object, record: Any, /) -> None:
        self._note_use()
        if not self._logged:
            self._at_end.callback(self._logged.clear)
        logged = self._logged.setdefault(id(summary), {})
        logged.update((item.key[0], item.value) for item in record.update if len(item.key) == 1)

    def _read_summary(self, original: Function, summary: object, /) -> dict[str, Any]:
        return {**original(summary), **self._logged.get(id(summary), {})}

    def _configure(self, original: Function, config: object, /, *args: Any, **kwargs: Any) -> Any:
        self._keep(vars(config)["_items"])
        return original(config, *args, **kwargs)


@contextlib.contextmanager
def _session_left_as_it_is() -> Iterator[None]:
    """wandb reads its environment once, at the first `init`. That has to be the user's real one."""
    setup: Any = sys.modules["wandb.sdk.wandb_setup"]
    older = getattr(setup, "_singleton", None)
    had_settings = getattr(older, "_settings", None) is not None
    try:
        yield
    finally:
        session = getattr(setup, "_singleton", None)
        if session and older is None:
            setup._singleton = None
            if hasattr(session, "asyncer"):
                session.asyncer.join()
        elif session and not had_settings:
            session._settings = session._settings_environ = None
