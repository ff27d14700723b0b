"""Which cells a user has to run again by hand. The first is edited; those marked `#!` are expected."""

import pytest

from autograd_magic.program.program import Program
from autograd_magic.program.source import Source
from autograd_magic.repair.rerun import cells_to_rerun
from autograd_magic.schema import Origin

NET = "class Net(nn.Module):\n    pass #!"
MODEL = "model = Net() #!"
OPTIMIZER = "opt = SGD(model.parameters()) #!"
TRAIN = "model(x).backward()\nopt.step() #!"
NOTEBOOKS = {
    "changed in a function": [NET, MODEL, "def shrink():\n    model.fc.weight.data *= 0.1", "shrink() #!"],
    "changed under another name": [
        NET,
        MODEL,
        "for p in model.parameters():\n    p.requires_grad = False #!",
    ],
    "changed through a later alias": [NET, MODEL, "layer = model.fc #!", "nn.init.zeros_(layer.weight) #!"],
    "built in a function": [NET, "def build():\n    return Net()", "model = build() #!", OPTIMIZER],
    "built from a subclass": [NET, "class Wide(Net):\n    pass #!", "model = Wide() #!"],
    "only read": [NET, MODEL, "print(model)", "state = model.state_dict()\ntorch.save(state, 'a')"],
    "an input that was replaced": [NET, "x = first() #!", MODEL, OPTIMIZER, TRAIN, "x = second() #!"],
    "an input that stays": [NET, "x = load()", MODEL, OPTIMIZER, TRAIN],
    "a second optimizer": [NET, MODEL, OPTIMIZER, TRAIN, "opt = Adam(model.parameters()) #!"],
    "trained with another": [
        NET,
        "other = Linear() #!",
        MODEL,
        "opt = SGD([*model.parameters(), *other.parameters()]) #!",
        "other(model(x)).backward()\nopt.step() #!",
    ],
    "a list that is filled": [NET, "losses = [] #!", MODEL, "losses.append(model(x)) #!"],
    "a model that was replaced": [NET, "model = Net(1)", "model.fit()", MODEL],
    "a default argument": [NET, MODEL, "def step(net=model):\n    pass #!", "def plot():\n    model(x)"],
    "a method's decorator": ["def timed(f):\n    pass #!", "class A:\n    @timed\n    def f(): pass #!"],
    "put into a container": [NET, "nets = {} #!", "nets['a'] = Net() #!", "model = nets['a'] #!"],
    "put into a model": [NET, "model = resnet() #!", "model.fc = Net() #!", OPTIMIZER],
    "a hook": ["def hook():\n    pass #!", "model = resnet() #!", "model.register_forward_hook(hook) #!"],
    "trained through a trainer": [
        "class Trainer:\n    pass #!",
        "model = resnet() #!",
        OPTIMIZER,
        "trainer = Trainer(model, opt) #!",
        "trainer.fit() #!",
    ],
    "a model that made the data": [
        NET,
        "coder = resnet()\nfit(coder.parameters())",
        "x = coder(images)",
        MODEL,
        OPTIMIZER,
        TRAIN,
    ],
    "saved by a helper": [
        NET,
        MODEL,
        "def keep(net):\n    state = {'net': net.state_dict()}\n    torch.save(state, 'a')",
        "keep(model)",
    ],
    "changed by a helper that saves": [NET, MODEL, "def save(net):\n    net.half()", "save(model) #!"],
    "a library is not changed": [NET, "from torch import nn\nx = load()", MODEL, "nn.init.eye_(model.w) #!"],
    "a function that holds nothing": ["def step():\n    loss.backward() #!", "model = Net()", "log = step()"],
}


def rerun(texts, ids=None):
    ids = ids or [None] * len(texts)
    cells = [Source(Origin(n, ids[n], None), text) for n, text in enumerate(texts)]
    program = Program(Source(Origin(None, None, None), "model(x).backward()\nopt.step()"), tuple(cells))
    edited = [cell for cell in cells if cell.text == NET] or cells[:1]
    return [cell.text for cell in cells_to_rerun(program, edited, ())]


@pytest.mark.parametrize("texts", NOTEBOOKS.values(), ids=NOTEBOOKS)
def test_cells(texts):
    assert rerun(texts) == [text for text in texts if text.endswith("#!")]


def test_a_cell_that_ran_again_comes_before_those_that_need_it():
    assert rerun([MODEL, TRAIN, OPTIMIZER, NET]) == [NET, MODEL, OPTIMIZER, TRAIN]


def test_the_old_text_of_a_cell_is_never_listed():
    old = "class Net(nn.Module):\n    size = 1"
    assert rerun([old, MODEL, NET]) == [NET, MODEL]
    assert rerun([NET, MODEL, "model.half()", "print(1)"], ["a", "b", "c", "c"]) == [NET, MODEL]
