"""After a fix that registers parameters, models and optimizers are as the edited text would make them."""

import pytest

from tests.notebook.pretrained import DATA, MODEL, OPTIMIZER, TUNE
from tests.notebooks import AMPLE

NET = """\
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.extra = {}
        self.scale = nn.Parameter(torch.ones(1))
        self.head = nn.Linear(3, 1)

    def forward(self, x):
        return self.head({}) * self.scale"""
LISTED = NET.format("[nn.Linear(3, 3), nn.Linear(3, 3)]", "self.extra[1](self.extra[0](x))")
PLAIN = NET.format("torch.ones(3, requires_grad=True)", "x * self.extra")


def apply(session, capsys, *cells):
    """What it says, on one line."""
    session.check(DATA, *cells, options=AMPLE)
    capsys.readouterr()
    session.run("%autograd_apply")
    return " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize("net", [LISTED, PLAIN], ids=["list", "tensor"])
def test_checkpoints_fit_a_new_model_and_an_old_copy(session, capsys, net):
    apply(session, capsys, net, MODEL, OPTIMIZER, "import copy\nema = copy.deepcopy(model)", TUNE, TUNE)
    names = [list(dict(session[name].named_parameters())) for name in ("Net()", "model", "ema")]
    assert names[0] == names[1] == names[2]
    assert session["[*map(id, opt.param_groups[0]['params'])] == [*map(id, model.parameters())]"]
    assert session["ema.extra is not model.extra"]


def test_it_names_an_optimizer_that_was_left_behind(session, capsys):
    others = "rival = Net()\nother = torch.optim.SGD(rival.parameters())"
    said = apply(session, capsys, LISTED, MODEL, OPTIMIZER, others, TUNE)
    assert "`other` lacks the parameters that the fix registered" in said
    assert "`opt` lacks" not in said


def test_an_optimizer_in_a_container_keeps_its_state(session, capsys):
    optimizer, tune = (text.replace("opt", "opts['g']", 1) for text in (OPTIMIZER, TUNE))
    tune = tune.replace("opt.", "opts['g'].")
    said = apply(session, capsys, LISTED, MODEL, f"opts = {{}}\n{optimizer}", tune, tune)
    assert "`opts['g']` has gained parameters, and has kept its state" in said
    assert session["opts['g'].state[model.head.weight]['step']"] == 3


def test_it_says_when_an_optimizer_starts_afresh(session, capsys):
    model = "model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1))"
    said = apply(session, capsys, model, OPTIMIZER, TUNE, "model[1] = nn.Linear(3, 1)", TUNE)
    assert "`opt` starts afresh" in said
    assert not session["opt.state"]
