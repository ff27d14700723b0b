"""Each rule, on the smallest program that breaks it and the nearest that does not."""

import pytest

from tests.shells import LINEAR_MODEL, only_finding


@pytest.fixture
def diagnose(session):
    session.run(LINEAR_MODEL, "w = torch.ones(3, requires_grad=True)\nw_opt = torch.optim.SGD([w], lr=0.1)")
    return lambda *cells: session.check(*cells, options="--diagnose-only --budget 100")


def loop(*lines, times=4):
    return f"for step in range({times}):\n    " + "\n    ".join(lines)


def essence(report):
    finding = only_finding(report)
    return finding.kind, finding.tensors, finding.made_at.text


UPDATE = "opt.step(); opt.zero_grad()"


@pytest.mark.parametrize("flag", ["", "retain_graph=True"])
@pytest.mark.parametrize("update", [UPDATE, "for p in model.parameters(): p.data -= 0.1 * p.grad"])
def test_carried_state_is_the_cause_whatever_the_symptom(diagnose, flag, update):
    report = diagnose("h = x", loop("h = x + model(h)", f"h.sum().backward({flag})", update))
    assert essence(report) == ("carried-state", ("h",), "h = x + model(h)")
    assert report.findings[0].spans == ("iterations",)
    assert any("only hides" in text for text in report.findings[0].explanation) == bool(flag)


def test_carried_state_across_runs_of_a_cell_with_no_loop(diagnose):
    report = diagnose("h = x", f"h = x + model(h)\nh.sum().backward()\n{UPDATE}")
    assert only_finding(report).spans == ("runs",)
    assert (
        only_finding(report).message
        == "`h` carries run 1's graph into run 2; the cell only fails when it is run again"
    )
    assert only_finding(report).severity == "error"


def test_a_detach_that_is_thrown_away_is_pointed_out(diagnose):
    report = diagnose("h = x", loop("h = x + model(h)", "h.sum().backward()", "h.detach()"))
    assert any("line 5 has no effect" in text for text in only_finding(report).explanation)


def test_computed_once_silently(diagnose):
    report = diagnose("doubled = w + w", loop("doubled.square().sum().backward()", "w_opt.step()"))
    assert essence(report) == ("computed-once", ("doubled",), "doubled = w + w")
    assert "No error is raised" in report.findings[0].explanation[-1]


@pytest.mark.parametrize("value", ["w[:2]", "w.view(3, 1).T"])
@pytest.mark.parametrize("update", ["w_opt.step()", "w.data -= 0.1 * w.grad"])
def test_a_view_of_a_parameter_follows_it(diagnose, value, update):
    assert diagnose(f"view = {value}", loop("view.square().sum().backward()", update)).status == "clean"


def test_a_graph_that_saves_nothing_and_never_changes_may_be_reused(diagnose):
    assert diagnose("fixed = w + 1", loop("(model(x) * fixed).sum().backward()", UPDATE)).status == "clean"


def test_a_step_that_changes_nothing_makes_nothing_stale(diagnose):
    setup = "doubled = w + w\nw_opt.param_groups[0]['lr'] = 0"
    assert diagnose(setup, loop("doubled.square().sum().backward()", "w_opt.step()")).status == "clean"


def test_a_fused_step_is_seen(diagnose):
    setup = "doubled = w + w\nfused = torch.optim.Adam([w], fused=True)"
    assert (
        essence(diagnose(setup, loop("doubled.square().sum().backward()", "fused.step()")))[0]
        == "computed-once"
    )


def test_reused_buffer(diagnose):
    report = diagnose("out = torch.zeros(5, 1)", loop("out[:] = model(x)", "out.sum().backward()", UPDATE))
    assert essence(report) == ("reused-buffer", ("out",), "out[:] = model(x)")


def test_shared_graph(diagnose):
    report = diagnose(loop("out = model(x)", "out.sum().backward()", "out.mean().backward()", UPDATE))
    assert essence(report) == ("shared-graph", ("out",), "out = model(x)")
    assert [note.label for note in report.findings[0].annotations][1:] == [
        "frees that graph",
        "needs that graph again",
    ]


def test_inputs_prune_what_executes(diagnose):
    lines = "out = model(x)", "(out * w).sum().backward(inputs=[w])", "out.sum().backward()"
    assert diagnose(loop(*lines, UPDATE)).status == "clean"


@pytest.mark.parametrize("maker", ["model(x).exp()", "model(x).sigmoid()", "model(x).relu()"])
@pytest.mark.parametrize("write", ["out += 1", "out[0] = 0", "out.mul_(2)"])
def test_modified_result(diagnose, maker, write):
    report = diagnose(f"out = {maker}\nother = x.clone(); other += 1\n{write}\nout.sum().backward()")
    assert essence(report) == ("modified-in-place", ("out",), f"out = {maker}")
    assert report.findings[0].changed_at.text == write


def test_modified_by_an_optimizer(diagnose):
    report = diagnose(f"a, b = model(x).sum(), model(x).mean()\na.backward()\n{UPDATE}\nb.backward()")
    assert only_finding(report).tensors == ("model[2].weight",)
    assert only_finding(report).changed_at.text == UPDATE


def test_modified_silently_between_two_passes(diagnose):
    cell = (
        "out = "
        "model(x)\nout.sum().backward(retain_graph=True)\nmodel[2].weight.data += 1\nout.mean().backward()"
    )
    finding = only_finding(diagnose(cell))
    assert (finding.kind, finding.tensors) == ("modified-in-place", ("model[2].weight",))


def test_a_write_to_a_view_in_the_forward_pass(diagnose):
    finding = only_finding(diagnose("first, *rest = model(x).unbind()\nfirst += 1\nfirst.backward()"))
    assert (finding.kind, finding.changed_at.text, finding.used_at) == (
        "modified-in-place",
        "first += 1",
        None,
    )


@pytest.mark.parametrize(
    ("start", "store", "name"),
    [
        ("kept = 0", "kept += loss", "kept"),
        ("kept = []", "kept.append(loss)", "kept"),
        ("kept = {}", "kept[f'step{len(kept)}'] = loss", "kept"),
        ("kept = {'loss': [], 'rate': []}", "kept['loss'].append(loss)", "kept['loss']"),
    ],
)
def test_leak(diagnose, start, store, name):
    report = diagnose(start, loop("loss = model(x).sum()", "loss.backward()", UPDATE, store))
    assert essence(report) == ("graph-leak", (name,), store)
    assert report.findings[0].severity == "warning"


@pytest.mark.parametrize(
    ("start", "store"),
    [
        ("kept = 0", "kept += loss.item()"),
        ("kept = None", "kept = loss"),
        ("kept = [None] * 8", "kept[step % 8] = loss"),
        ("import heapq; kept = []", "heapq.heappush(kept, loss); len(kept) > 5 and heapq.heappop(kept)"),
        ("import collections; kept = collections.deque(maxlen=100)", "kept.append(loss)"),
        ("kept = []", "kept = [*kept, loss][-50:]; kept = kept[-50:]"),
        ("kept = []", "kept.append(loss); len(kept) > 50 and kept.pop(0)"),
    ],
)
def test_holding_a_bounded_number_of_graphs_is_no_leak(diagnose, start, store):
    assert diagnose(start, loop("loss = model(x).sum()", "loss.backward()", UPDATE, store)).status == "clean"


def test_a_validation_loop_with_no_no_grad_leaks_even_inside_a_function(diagnose):
    validate = (
        "def validate():\n    total = 0\n    for _ in range(6):\n        total += "
        "model(x).sum()\n    return total.item()"
    )
    report = diagnose(validate, f"model(x).sum().backward()\n{UPDATE}\nvalidate()")
    assert essence(report) == ("graph-leak", ("total",), "total += model(x).sum()")


def test_summing_over_parameters_for_a_log_is_no_leak(diagnose):
    cell = (
        f"model(x).sum().backward()\n{UPDATE}\nnorm = 0\nfor p in model.parameters():\n    norm += p.norm()"
    )
    assert diagnose(cell).status == "clean"


HOLDERS = {
    "box.state": "class Box: pass\nbox = Box()",
    "slotted.state": "class Slotted: __slots__ = ('state',)\nslotted = Slotted()",
    "Shared.state": "class Shared: pass",
    "record.state": (
        "import dataclasses\n@dataclasses.dataclass\nclass Record: state: object\nrecord = Record(0)"
    ),
    "table['a'][1]": "table = {'a': [0, 0]}",
    "queue[0]": "import collections\nqueue = collections.deque([0])",
    "model[0].state": "pass",
    "function.state": "def function(): pass",
    "crowd[5000]": "crowd = [0] * 10_000",
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_tensors_are_found_wherever_they_are_kept(diagnose, holder):
    store = f"{holder} = x + model({holder})"
    report = diagnose(HOLDERS[holder], f"{holder} = x", loop(store, f"{holder}.sum().backward()"))
    assert essence(report) == ("carried-state", (holder,), store)


def test_a_property_is_never_evaluated(diagnose):
    setup = (
        "class Trap:\n    @property\n    def state(self): raise SystemExit\n    def "
        "__getattr__(self, _): raise SystemExit\ntrap = Trap()"
    )
    assert diagnose(setup, "model(x).sum().backward()").status == "clean"


def test_crossings_list_harmless_tensors_and_the_line_that_cuts_each(diagnose):
    lines = "h = x + model(h)", "loss = h.sum()", "loss.backward()", UPDATE, "h = h.detach()"
    crossings = {crossing.name: crossing for crossing in diagnose("h = x", loop(*lines)).crossings}
    assert {name: crossing.role for name, crossing in crossings.items() if "model" not in name} == {
        "h": "detached state",
        "loss": "spent graph",
    }
    assert crossings["h"].cut_at.text == "h = h.detach()"
    assert crossings["model[0].weight"].role == "parameter"
    assert crossings["model[0].weight"].spans == ("iterations", "runs", "cells")


def test_the_graph_knows_the_shapes_of_local_tensors(diagnose):
    report = diagnose("def train():\n    out = model(x)\n    out.sum().backward()", "train()")
    assert {(layout.name, layout.shape) for node in report.graph.nodes for layout in node.layouts} == {
        ("out", (5, 1))
    }


def test_autocast_around_the_whole_loop(diagnose):
    body = loop("model(x).float().sum().backward()", UPDATE).replace("\n", "\n    ")
    finding = only_finding(diagnose(f"with torch.autocast('cpu'):\n    {body}"))
    assert finding.kind == "computed-once"
    assert "model[0].weight" in finding.tensors


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_collecting_models_or_copies_of_weights_is_no_leak(diagnose):
    lines = "net = nn.utils.weight_norm(nn.Linear(3, 1))", "(net(x) * w).sum().backward()", "w_opt.step()"
    assert (
        diagnose("nets, path = [], []", loop(*lines, "nets.append(net)", "path.append(w.clone())")).status
        == "clean"
    )


def test_a_reentrant_checkpoints_inner_pass_is_no_iteration(diagnose):
    step = "h = checkpoint(lambda h: (h + model(h)).tanh(), h, use_reentrant=True)"
    setup = "from torch.utils.checkpoint import checkpoint\nh = x.clone().requires_grad_()"
    assert "into iteration 2" in only_finding(diagnose(setup, loop(step, "h.sum().backward()"))).message


def test_a_backward_pass_in_a_cell_of_its_own_is_a_warning(diagnose):
    finding = only_finding(diagnose("loss = model(x).square().mean()", "loss.backward()"))
    assert (finding.severity, finding.only_on_rerun) == ("warning", True)
    assert finding.message.endswith("the cell only fails when it is run again")


@pytest.mark.parametrize(("afterwards", "leaks"), [("pass", [("h",)]), ("h = h.detach()", [])])
def test_state_chained_through_validation_leaks_if_it_stays(diagnose, afterwards, leaks):
    validate = ["if step == 0:", "    h = x", "    for _ in range(5): h = x + model(h)", f"    {afterwards}"]
    report = diagnose(loop("model(x).sum().backward()", UPDATE, *validate))
    assert [finding.tensors for finding in report.findings] == leaks


def test_a_graph_that_a_derivative_only_retained_is_not_blamed(session):
    cell = """
        made = model(x)
        made.sum().backward()
        mix = made * 0.5
        score = (mix * model[2].bias).tanh()
        (slope,) = torch.autograd.grad(score.sum(), mix, create_graph=True)
        slope.square().sum().backward()
    """
    assert only_finding(session.check(LINEAR_MODEL, cell, options="--diagnose-only")).tensors == ("made",)
