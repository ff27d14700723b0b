"""TensorBoard and tensorboardX: a writer makes its folder, and nothing else."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

from autograd_magic.sandbox.patching import Function, Patch
from autograd_magic.sandbox.trackers.tracker import Tracker

# With the attribute in which a writer keeps its folder.
_MODULES = {"torch.utils.tensorboard.writer": "log_dir", "tensorboardX.writer": "logdir"}


class MutedTensorBoard(Tracker):
    def patches(self) -> list[Patch]:
        patches = []
        for module, attribute in _MODULES.items():
            patches += self.muting(module, "add_* flush close", owner="SummaryWriter")
            patches.append(Patch(module, "SummaryWriter._get_file_writer", partial(self._open, attribute)))
        return patches

    def _open(self, attribute: str, original: Function, writer: Any, /) -> Any:
        """Make the folder, where programs also save their checkpoints."""
        if (folder := getattr(writer, attribute, None)) and "://" not in str(folder):
            os.makedirs(folder, exist_ok=True)
        return self._mute(original)
