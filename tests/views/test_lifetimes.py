"""The lifetimes in a report, against weak references in a plain run."""

import textwrap
import weakref

import pytest
import torch

from autograd_magic import check
from autograd_magic.views import lifetimes

EARLIER = """
import collections, torch
torch.manual_seed(0)

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(3, 3)
        self.norm = torch.nn.BatchNorm1d(3)
        self.memory = torch.zeros(4, 3)

    def forward(self, x):
        return self.norm(self.layer(x))

    def remember(self, out):
        self.memory = 0.5 * self.memory + out.detach()

net = Net()
opt = torch.optim.SGD(net.parameters(), lr=0.01)
x = torch.randn(4, 3)
state = torch.zeros(4, 3)
seen = torch.zeros(())
"""

# The lines above the loop, those before and after its update, and the names to follow.
PROGRAMS = {
    "a sum in place": ("total = 0", "", "total += loss", ["total", "loss"]),
    "a sum that is rebound": ("total = 0", "", "total = total + loss", ["total"]),
    "a sum from a tensor": ("total = torch.zeros(())", "total += loss", "", ["total"]),
    "a counter from an earlier cell": ("", "", "seen += 1", ["seen", "net.norm.num_batches_tracked"]),
    "a detached state": ("", "state = (state + out).tanh()", "state = state.detach()", ["state"]),
    "a state that each run resets": (
        "state = torch.zeros(4, 3)",
        "",
        "state = state + out.detach()",
        ["state"],
    ),
    "a state that a method keeps": ("", "", "net.remember(out)", ["net.memory", "net.layer.weight"]),
    "a table written in place": ("table = torch.zeros(6)", "table[step] = loss", "", ["table", "out"]),
    "a list of losses": ("losses = []", "", "losses.append(loss)", ["losses"]),
    "a short queue": (
        "recent = collections.deque([torch.zeros(())] * 2, maxlen=2)",
        "",
        "recent.append(loss)",
        ["recent[0]", "recent[1]"],
    ),
    "a value derived once": ("gain = net.layer.weight.exp()", "", "", ["gain"]),
}


def cell_of(program):
    above, before, after, _ = program
    body = ["out = net(x)", "loss = out.pow(3).mean()", before, "opt.zero_grad()", "loss.backward()"]
    body += ["opt.step()", after, "note(step + 1)"]
    return (
        f"{above}\nnote(0)\nfor step in range(6):\n{textwrap.indent(chr(10).join(body), '    ')}\nnote(None)"
    )


def plain_cells(program, name, lanes):
    """What the name holds at the end of each lane, by weak references alone."""
    references, cells = {}, []

    def note(iteration):
        try:
            value = eval(name, namespace)
        except (NameError, IndexError):
            return
        value = value[0] if isinstance(value, list) and value else value  # a list is known by its first item
        if isinstance(value, torch.Tensor):
            references[run, iteration] = weakref.ref(value)

    namespace, run = {"note": note}, 0
    exec(EARLIER, namespace)
    note(0)
    while (run := run + 1) <= 2:
        exec(cell_of(program), namespace)
    previous = None
    for lane in lanes:
        # A tensor has one plain weak reference, so two are the same object only for the same tensor.
        reference = references.get((lane.run, lane.iteration))
        cells.append("" if reference is None else "same" if reference is previous else "new")
        previous = reference
    return tuple(cells)


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_lifetimes_are_those_of_a_plain_run(session, program):
    cells = EARLIER, "note = lambda iteration: None", cell_of(program)
    report = session.check(*cells, options="--budget 600 --no-shorten --diagnose-only --text")
    lanes = lifetimes.columns(report)
    assert len(lanes) >= 5
    crossings = {crossing.name: crossing for crossing in report.crossings}
    for name in program[3]:
        cells = dict.fromkeys((lane.id for lane in lanes), "")
        for first, *rest in crossings[name].lives:
            cells |= {first: "new"} | dict.fromkeys(rest, "same")
        assert tuple(cells.values()) == plain_cells(program, name, lanes), name


def test_each_row_says_which_cell_made_its_tensor(session):
    report = session.check(
        "model = nn.Linear(3, 1)",
        "x = torch.ones(3)\nsteps = torch.zeros(())",
        "total = 0\nfor _ in range(6):\n    loss = model(x).sum()\n    loss.backward()\n    steps += 1\n"
        "    total += loss",
    )
    last = report.findings[0].made_at.cell
    assert {row.label: row.caption for row in lifetimes.rows(report)} == {
        "total": f"at fault · In [{last}], line 7",
        "loss": f"spent graph · In [{last}], line 4",
        "steps": f"state with no graph · In [{last - 1}], line 2",
        "model: 2 parameters": f"leaf, no history · In [{last - 2}], line 1",
    }


@pytest.mark.parametrize(
    ("each_epoch", "each_step", "role", "line"),
    [
        ("h = torch.zeros(3)", "h = h.detach()", "detached state", "h = h.detach()"),
        ("h = h.detach()", "h = torch.zeros(3)", "reset state", "h = torch.zeros(3)"),
        ("reset()", "cut()", "detached state", "h = h.detach()"),
    ],
)
def test_the_line_that_cuts_each_update_gets_the_credit(each_epoch, each_step, role, line):
    source = f"""
def reset():
    global h
    h = torch.zeros(3)
def cut():
    global h
    if h is not None:
        h = h.detach()
for epoch in range(2):
    {each_epoch}
    for step in range(3):
        {each_step}
        h = (h + weight).tanh()
        h.sum().backward()
"""
    namespace = {"torch": torch, "weight": torch.ones(3, requires_grad=True), "h": torch.zeros(3)}
    report = check(source, namespace, budget=600)
    state = next(crossing for crossing in report.crossings if crossing.name == "h")
    assert (report.status, state.role, state.cut_at.text) == ("clean", role, line)
