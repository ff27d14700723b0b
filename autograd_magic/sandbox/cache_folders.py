"""Folders that libraries fill from native code, or remember having filled, and so must really write to."""

from __future__ import annotations

import inspect
import os
import tempfile

_COMPILER = ("torch._inductor", "torch._functorch._aot_autograd", "torch._dynamo.pgo", "triton")
_HUB = ("huggingface_hub", "datasets", "evaluate", "transformers.dynamic_module_utils", "diffusers.utils")
_FONTS = ("matplotlib.font_manager", "matplotlib.texmanager")


class CacheFolders:
    """Tells a library's use of its cache from other writes there: a setting may name a user's folder."""

    def __init__(self) -> None:
        setting, home = os.environ.get, os.path.expanduser("~")
        cache = setting("XDG_CACHE_HOME") or os.path.join(home, ".cache")
        hub = setting("HF_HOME") or os.path.join(cache, "huggingface")
        folders = [
            (os.path.join(setting("TORCH_HOME") or os.path.join(cache, "torch"), "hub"), ("torch.hub",)),
            (
                setting("TORCH_EXTENSIONS_DIR") or os.path.join(cache, "torch_extensions"),
                ("torch.utils.cpp_extension",),
            ),
            (setting("TORCHINDUCTOR_CACHE_DIR"), _COMPILER),
            (setting("TRITON_CACHE_DIR") or os.path.join(home, ".triton"), _COMPILER),
            *((os.path.join(hub, part), _HUB) for part in ("hub", "datasets", "metrics", "modules", "xet")),
            (setting("MPLCONFIGDIR") or os.path.join(cache, "matplotlib"), _FONTS),
            (os.path.join(home, ".matplotlib"), _FONTS),
        ]
        self._owners = [(os.path.join(os.path.realpath(f), ""), owners) for f, owners in folders if f]
        self._owners.append(
            (os.path.join(os.path.realpath(tempfile.gettempdir()), "torchinductor_"), _COMPILER)
        )
        self._prefixes = tuple(prefix for prefix, _ in self._owners)

    def is_callers_own(self, path: str) -> bool:
        """Is the path in a cache, and is the code that keeps that cache the one at work?"""
        path += os.sep
        if not path.startswith(self._prefixes):
            return False
        owners = tuple(f"{o}." for prefix, group in self._owners if path.startswith(prefix) for o in group)
        frame = inspect.currentframe()
        while frame and (module := frame.f_globals.get("__name__")) != "__main__":
            if f"{module}.".startswith(owners):
                return True
            frame = frame.f_back
        return False
