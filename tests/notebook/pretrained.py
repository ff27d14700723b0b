"""Notebooks that have trained before they meet a fault in `Net.forward`, and the ways in which they ran."""

from typing import NamedTuple

DATA = "import torch\nfrom torch import nn\ntorch.manual_seed(1)\nx, y = torch.randn(6, 3), torch.randn(6, 1)"
NET = """\
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(3, 3), nn.Linear(3, 1)

    def forward(self, x):
        h = self.body(x).sigmoid()
        h += 1
        return self.head(h)"""
FIXED_NET = NET.replace("h += 1", "h = h + 1")
MODEL = "torch.manual_seed(2)\nmodel = Net()"
OPTIMIZER = "opt = torch.optim.Adam(model.parameters(), lr=0.1)"
PRETRAIN = (
    "for _ in range(3):\n    opt.zero_grad()\n    model.body(x).square().mean().backward()\n    opt.step()"
)
SAVE = "path = 'pretrained.pt'\ntorch.save(model.state_dict(), path)"
PUBLISHED = "torch.save({f'body.{k}': v for k, v in nn.Linear(3, 3).state_dict().items()}, 'published.pt')"
LOAD = (
    "model.load_state_dict(torch.load('published.pt'), strict=False)\nmodel.body.bias.requires_grad_(False);"
)
TUNE = """\
for _ in range(3):
    opt.zero_grad()
    (model(x) - y).square().mean().backward()
    opt.step()"""


class Story(NamedTuple):
    cells: list  # that stand in the notebook, between the data and the cell to check
    runs: list | None = None  # what was run, if it was not just those

    @property
    def history(self):
        return [DATA, *(self.runs or self.cells)]


_PLAIN = [NET, MODEL, OPTIMIZER, PRETRAIN]
STORIES = {
    "checkpoint": Story([*_PLAIN, SAVE]),
    "optimizer that warms up": Story([NET, MODEL, f"{OPTIMIZER}\n{PRETRAIN}"]),
    "loaded and frozen": Story([PUBLISHED, NET, MODEL, LOAD, OPTIMIZER]),
    "class run twice": Story(_PLAIN, [*_PLAIN, NET]),
    "model's cell split": Story(_PLAIN, [NET, f"{MODEL}\n{OPTIMIZER}", MODEL, OPTIMIZER, PRETRAIN]),
    "scratch cell deleted": Story(
        _PLAIN, [NET, MODEL, "peek = model.head.weight.norm()", OPTIMIZER, PRETRAIN]
    ),
}
