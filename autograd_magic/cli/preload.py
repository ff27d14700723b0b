"""The slow imports, made once by the server that each file's process is forked from."""

import gc

from autograd_magic import preflight

gc.disable()
try:
    if not preflight.about_torch():
        import torch

        import autograd_magic.cli.walk  # noqa: F401

        # The first optimizer imports torch's compiler. No fork survives it if that starts an accelerator.
        if torch.accelerator.current_accelerator() is None:
            torch.optim.SGD([torch.zeros(1, requires_grad=True)])
finally:
    gc.freeze()  # none of this is the user's, so neither the collector nor a dry run need search it
    gc.enable()
