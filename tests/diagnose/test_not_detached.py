"""Torch's refusals to treat a tensor that requires grad as plain data."""

import pytest

from tests.pictures import assert_pictures
from tests.shells import LINEAR_MODEL, only_finding

STEP = "out = model(x)\nloss = out.square().mean()\nopt.zero_grad()\nloss.backward()\nopt.step()\n"
FIRST = """
class First(nn.Module):
    def __init__(self):
        super().__init__()
        self.start = nn.Parameter(torch.zeros(5, 1))
    def forward(self, x):
        state = self.start
        state += x[:, :1]
        return state
"""


@pytest.fixture
def finding(session):
    def of(*cells):
        report = session.check("import numpy as np" + LINEAR_MODEL, *cells, options="--diagnose-only")
        assert_pictures(report)
        own = only_finding(report)
        assert (own.kind, own.severity) == ("not-detached", "error")
        return own

    return of


@pytest.mark.parametrize(
    ("line", "tensors"),
    [
        ("out[:, 0].cpu().numpy()", ("out",)),
        ("np.allclose(y.numpy(), out)", ("out",)),
        ("print(loss.item(), np.abs(out))", ("out",)),
        ("guess = model(x).numpy()", ("model(x)", "guess")),
        ("model[0].weight.numpy()", ("model[0].weight",)),
    ],
)
def test_what_numpy_refuses_is_named(finding, line, tensors):
    own = finding(STEP + line)
    assert (own.tensors, own.made_at.text) == (tensors, line)


def test_it_points_to_where_the_graph_was_made(finding):
    labels = [(note.place.text, note.label) for note in finding(STEP + "out.numpy()").annotations]
    assert labels[0] == ("out = model(x)", "makes it, with a graph")


def test_a_cell_with_no_pass(finding):
    assert finding(STEP, "out.numpy()").tensors == ("out",)


@pytest.mark.parametrize("write", ["p -= 0.1 * p.grad", "p.mul_(2).clamp_(-1, 1)", "p[0] = 0"])
def test_an_update_outside_no_grad(finding, write):
    own = finding(f"{STEP}for p in model.parameters():\n    {write}")
    assert (own.tensors, own.changed_at.text) == (("p",), write)
    assert "updated in place" in own.message


def test_a_models_result_written_into_a_leaf_is_no_update(finding):
    assert "forward pass" in finding("row = model[2].bias\nrow[0] = model(x).sum()").message


def test_a_write_in_a_forward_pass_is_no_update(finding):
    own = finding(FIRST, "First()(x).sum().backward()")
    assert own.message == "`state` is a leaf, and the forward pass writes to it"


def test_what_a_line_would_have_stored_is_not_said_to_require_grad(session):
    cell = "import numpy as np\nget = [model(x)].pop\ntable = np.asarray(get())"
    [finding] = session.check(LINEAR_MODEL, cell).findings
    assert (finding.kind, finding.made_at.text) == ("not-detached", "table = np.asarray(get())")
    assert finding.message.startswith("a tensor that this line uses")


def test_a_climb_along_a_value_with_a_graph_is_an_update_of_each_parameter(session):
    climb = "for p in model.parameters():\n    by = p.square() * p.grad\n    p.add_(by)"
    report = session.check(LINEAR_MODEL, STEP + climb)
    assert "updated in place" in only_finding(report).message
    assert "with torch.no_grad():" in report.repair.edits[0].after
    assert "p.add_(by)" in report.repair.edits[0].after


def test_a_write_is_not_sent_to_a_copy_that_no_loss_reads(session):
    report = session.check(LINEAR_MODEL, STEP + "bias = model[2].bias\nbias += model(x).mean()")
    assert report.findings
    assert not report.repair
