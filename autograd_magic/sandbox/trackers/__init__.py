"""Stand-ins for experiment trackers and hubs: a cell can use them as usual, but nothing is sent or kept."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from autograd_magic.sandbox.patching import Patch
from autograd_magic.sandbox.trackers.disabled_wandb import DisabledWandb
from autograd_magic.sandbox.trackers.local_mlflow import LocalMlflow
from autograd_magic.sandbox.trackers.muted_tensorboard import MutedTensorBoard
from autograd_magic.sandbox.trackers.tracker import Tracker

_HUB = "upload_* create_* delete_* update_* move_repo preupload_lfs_files super_squash_history"


def tracker_patches(note: Callable[[str], None], at_end: contextlib.ExitStack) -> list[Patch]:
    """`note` is told of each library that is used. `at_end` must close inside a file sandbox."""
    hub = Tracker("Hugging Face Hub", note, at_end)
    return [
        *DisabledWandb("wandb", note, at_end).patches(),
        *LocalMlflow("MLflow", note, at_end).patches(),
        *MutedTensorBoard("TensorBoard", note, at_end).patches(),
        *hub.muting("huggingface_hub.hf_api", _HUB),
        *hub.muting("huggingface_hub.hf_api", _HUB, owner="HfApi"),
        *hub.muting("huggingface_hub.hub_mixin", "ModelHubMixin.push_to_hub"),
        *hub.muting("transformers.utils.hub", "PushToHubMixin.push_to_hub"),
    ]
