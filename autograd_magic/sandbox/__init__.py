"""Run the user's code, then put back its variables and files. See docs/dry-run.md."""

from autograd_magic.sandbox.dry_run import DryRun
from autograd_magic.sandbox.effects import SideEffectGuard
from autograd_magic.sandbox.files import FileSandbox
from autograd_magic.sandbox.memory import SnapshotTooLarge
from autograd_magic.sandbox.record import CannotSave
from autograd_magic.sandbox.snapshot import Snapshot
from autograd_magic.sandbox.workers import Workers

__all__ = [
    "CannotSave",
    "DryRun",
    "FileSandbox",
    "SideEffectGuard",
    "Snapshot",
    "SnapshotTooLarge",
    "Workers",
]
