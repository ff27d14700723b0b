"""Reports written by hand, so that the views are tested apart from the tracer."""

from dataclasses import replace

from autograd_magic.report import Report
from autograd_magic.schema import (
    Alternative,
    Annotation,
    Crossing,
    Edit,
    Finding,
    Graph,
    GraphEdge,
    GraphNode,
    Lane,
    NotRestored,
    Origin,
    Place,
    Repair,
    Route,
    Sample,
    Trainable,
)

HOSTILE = "</script><img src=x onerror=window.pwned=1>\"'&amp;\x1b[2J\u202e"

MADE = Place(1, None, None, 12, "window, self.state = self.rnn(window, self.state)")
CUT = Place(1, None, None, 12, "self.state = tuple(t.detach() for t in self.state)")
GUESS = Place(4, None, None, 3, "guess = gauge(series[start:start + 10])")
LOSS = Place(4, None, None, 4, "loss = (guess - target).pow(2).mean()")
BACKWARD = Place(4, None, None, 6, "loss.backward()")
STEP = Place(4, None, None, 7, "opt.step()")
STATE = ("gauge.state[0]", "gauge.state[1]")
WEIGHTS = tuple(f"gauge.rnn.weight_{index}" for index in range(10))
LANES = (Lane("c2", "In [2]"), Lane("1.1", "Run 1, iteration 1"), Lane("1.2", "Run 1, iteration 2", folded=2))
BEFORE = f"class RiverLevel:\n    def forward(self, window):\n        {MADE.text}\n        return window\n"
AFTER = BEFORE.replace(MADE.text, f"{CUT.text}\n        {MADE.text}")


def lstm_graph(faulty):
    finding = 0 if faulty else None
    nodes = [GraphNode("weights", "c2", "parameter", "gauge", tensors=WEIGHTS)]
    edges = [GraphEdge("state1.1", "state1.2", "fault" if faulty else "cut", finding, ("detach",) * faulty)]
    for lane in ("1.1", "1.2"):
        operations = (("MkldnnRnnLayerBackward0", 2), ("StackBackward0", 2), ("MulBackward0", 1))
        blamed = finding if lane == "1.1" else None
        nodes += [
            GraphNode(f"state{lane}", lane, "tensor", "gauge.state", MADE, STATE, operations, blamed),
            GraphNode(f"guess{lane}", lane, "tensor", "guess", GUESS, (), (("AddmmBackward0", 1),)),
            GraphNode(f"loss{lane}", lane, "tensor", "loss", LOSS, ("loss",), (("MeanBackward0", 1),)),
            GraphNode(f"backward{lane}", lane, "backward", "loss.backward()", BACKWARD),
        ]
        edges += [
            GraphEdge("weights", f"state{lane}"),
            GraphEdge("weights", f"guess{lane}"),
            GraphEdge(f"state{lane}", f"guess{lane}"),
            GraphEdge(f"guess{lane}", f"loss{lane}"),
            GraphEdge(f"loss{lane}", f"backward{lane}"),
        ]
    steps = range(1, 3 if faulty else 5)
    samples = [Sample(1, i, 31 * (i if faulty else 1), 9000 * (i if faulty else 1)) for i in steps]
    return Graph(LANES, tuple(nodes), tuple(edges), tuple(samples))


def crossings(role, cut_at=None):
    everywhere = tuple(lane.id for lane in LANES)
    return (
        *(
            Crossing(n, (32, 2), "float32", "cpu", None, ("cells",), "parameter", None, everywhere)
            for n in WEIGHTS
        ),
        Crossing("loss", (), "float32", "cpu", LOSS, ("iterations",), "spent graph", None, everywhere[1:]),
        *(
            Crossing(n, (2, 3, 8), "float32", "cpu", MADE, ("iterations",), role, cut_at, everywhere[1:])
            for n in STATE
        ),
    )


FAULTY = Report(
    "findings",
    "Checked 1 run, 2 backward passes.",
    findings=(
        Finding(
            "carried-state",
            "error",
            STATE,
            MADE,
            None,
            BACKWARD,
            ("iterations",),
            "`gauge.state` carries iteration 1's graph into iteration 2",
            (
                Annotation(MADE, "made here"),
                Annotation(BACKWARD, "frees that graph in iteration 1, needs it again in 2"),
            ),
            (
                "The state's values should carry over; its history should not. "
                "Parameters need no such care: they are leaves, and have no history.",
                "Line 13 has no effect: `detach()` returns a new tensor.",
            ),
        ),
    ),
    crossings=crossings("at fault"),
    repair=Repair(
        ("detach",),
        (Edit(1, None, None, BEFORE, AFTER),),
        True,
        "2 runs, 8 backward passes, same first loss and gradients, 10 of 10 parameters still learn, "
        "graph steady at 31 nodes.",
        alternatives=(
            Alternative(
                ("reallocate",),
                (Edit(1, None, None, BEFORE, BEFORE.replace("window, self.state)", "window)")),),
                "If each window should start from a blank state.",
            ),
        ),
        effects=("Gradients will no longer reach earlier windows (truncated backpropagation through time).",),
        rerun=(Origin(1, None, None), Origin(2, None, None)),
        graph=lstm_graph(faulty=False),
    ),
    advice=("`retain_graph=True` does not help: tried, it fails in iteration 2, after `opt.step()`.",),
    graph=lstm_graph(faulty=True),
    output="step 0\n 10%\r100%\n",
)
UNVERIFIED = replace(
    FAULTY,
    repair=replace(FAULTY.repair, verified=False, evidence="out of time.", alternatives=(), graph=Graph()),
)
CLEAN = Report(
    "clean",
    "No graph outlives its iteration: 2 runs, 8 backward passes.",
    crossings=crossings("detached state", CUT),
    graph=lstm_graph(faulty=False),
    routes=(
        Route(BACKWARD, LOSS, "loss", ("gauge.head", "gauge.rnn"), (STEP,), ("gauge.head", "gauge.rnn")),
    ),
    trainables=tuple(Trainable(name, ("opt",), (STEP,), "trained") for name in ("gauge.head", "gauge.rnn")),
)
PENALTY = Place(4, None, None, 5, "loss = loss + penalty.item()")
DEAD_TERM = replace(
    FAULTY,
    findings=(
        Finding(
            "cut-graph",
            "error",
            ("penalty", "gauge.rnn"),
            PENALTY,
            None,
            BACKWARD,
            (),
            "`penalty` loses its graph",
            remedies=("reconnect",),
        ),
    ),
    routes=(*CLEAN.routes, Route(BACKWARD, PENALTY, "penalty.item()", (), (), finding=0)),
    trainables=(CLEAN.trainables[0], replace(CLEAN.trainables[1], finding=0)),
    repair=replace(
        FAULTY.repair,
        routes=(*CLEAN.routes, Route(BACKWARD, PENALTY, "penalty", ("gauge.rnn",), (STEP,), ("gauge.rnn",))),
        trainables=CLEAN.trainables,
    ),
)
PARTIAL = Report(
    "partial",
    "The cell has no backward pass: put the magic on the cell that trains.",
    notes=("Line 4 was never reached.",),
    not_restored=(NotRestored("batches", "a generator cannot be rewound"),),
)


def hostile(report=FAULTY):
    """The report with markup and control characters in every piece of text that a user can choose."""
    free_text = {
        "summary", "tensors", "message", "label", "explanation", "name", "dtype", "device", "text", "title",
        "evidence", "effects", "when", "advice", "notes", "reason", "output", "after", "file", "term",
        "parameters", "trained", "optimizers",
    }  # fmt: skip

    def spoil(value, key=None):
        if isinstance(value, dict):
            return {name: spoil(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [spoil(item, key) for item in value]
        return f"{value or ''}{HOSTILE}" if key in free_text else value

    return Report.from_dict(
        spoil(replace(report, notes=("note",), not_restored=PARTIAL.not_restored).to_dict())
    )
