"""What a finding calls its tensor, and the faults and functions that only a second look shows."""

import pytest

from tests.shells import LINEAR_MODEL, only_finding


@pytest.fixture
def diagnose(session):
    session.run(LINEAR_MODEL)
    return lambda *cells: session.check(*cells, options="--diagnose-only --budget 100")


def test_a_write_inside_a_layer_names_the_layer(diagnose):
    setup = "net = nn.Sequential(nn.Linear(3, 3), nn.Sigmoid(), nn.ReLU(inplace=True), nn.Linear(3, 1))"
    finding = only_finding(diagnose(setup, "loss = net(x).sum()\nloss.backward()"))
    assert finding.tensors == ("net[2]",)
    assert finding.message.startswith("the input of `net[2]` is changed in place")


def test_a_librarys_private_cache_goes_by_its_owner(diagnose):
    setup = """
    shift = torch.zeros(3, requires_grad=True)
    warp = torch.distributions.AffineTransform(shift, 2.0, cache_size=1)
    fit = torch.optim.SGD([shift], lr=0.1)
    """
    finding = only_finding(
        diagnose(setup, "for _ in range(3):\n    warp(x).square().sum().backward()\n    fit.step()")
    )
    assert finding.tensors == ("warp",)


@pytest.mark.parametrize(
    "write", ["out.data[0] *= 0.5", "out.data.clamp_(max=-2)", "model[2].weight.data.mul_(2)"]
)
def test_a_write_through_data_between_forward_and_backward(diagnose, write):
    finding = only_finding(diagnose(f"out = model(x).tanh()\n{write}\nout.sum().backward()"))
    assert (finding.kind, finding.changed_at.text) == ("modified-in-place", write)


@pytest.mark.parametrize(
    "cell",
    [
        "out = model(x) + 1\nout.data.round_()\nout.sum().backward()",
        "out = model(x).tanh()\nout.data.clamp_(-5, 5)\nout.sum().backward()",
        "rows = x.clone()\nout = model(rows[:2])\nrows.data[3] = 0\nout.sum().backward()",
        "model(x).sum().backward()\nfor p in model.parameters():\n    p.data -= 0.1 * p.grad",
    ],
    ids=["not saved", "no change", "another part", "after backward"],
)
def test_a_write_through_data_that_spoils_nothing(diagnose, cell):
    assert diagnose(cell).status == "clean"


def test_a_function_that_could_not_be_traced_is_named(diagnose):
    setup = "exec('def hidden(x):\\n    return model(x)\\ndef unused():\\n    pass')"
    (note,) = diagnose(setup, "hidden(x).sum().backward()").notes
    assert note.startswith("Could not trace `hidden`:")


def test_a_variable_that_a_closure_reads_goes_by_its_own_name(diagnose):
    train = """
    class Lookup:
        def __init__(self, read):
            self.read = read
    def train():
        table = model(x)
        rows = Lookup(lambda index: table[index])
        for index in range(3):
            rows.read(index).sum().backward()
            opt.step()
    """
    assert only_finding(diagnose(train, "train()")).tensors == ("table",)
