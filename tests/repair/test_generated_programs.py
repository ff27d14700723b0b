"""Generate a correct training program, inject a fault, and require the repair to restore its learning."""

import ast
import textwrap
from dataclasses import dataclass

import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import autograd_magic

HOLDERS = {
    "{0}": "",
    "box.{0}": "box = types.SimpleNamespace()",
    "net.{0}": "",
    "store['{0}']": "store = dict(steps=0)",
}
OPTIMIZERS = {
    "opt = torch.optim.SGD(weights, lr=0.1, momentum=0.5)": "opt.step()\nopt.zero_grad()",
    "opt = torch.optim.Adam(weights, lr=0.05)": "opt.step(); opt.zero_grad()",
    "rate = 0.1": "for p in weights:\n    p.data -= rate * p.grad\n    p.grad = None",
}
LOOPS = [
    "for batch in data:\n{body}",
    "for epoch in range(2):\n    for batch in data:\n{deeper}",
    "position = 0\nwhile position < len(data):\n    batch = data[position]\n    position += 1\n{body}",
]


@dataclass(frozen=True)
class Fault:
    """Lines that come before the loop, make `out`, and follow the update. `{h}` is the holder."""

    kind: str
    correct: tuple
    faulty: tuple


def carried(step, times):
    forward = f"for _ in range({times}):\n    {step}\nout = {{h}}" if times > 1 else f"{step}\nout = {{h}}"
    start = "{h} = torch.zeros(4, 3)"
    return Fault("carried-state", (start, forward, "{h} = {h}.detach()"), (start, forward, ""))


def derived(function):
    value, use = f"{{h}} = {function}", "out = net(batch) * {h}"
    return Fault("computed-once", ("", f"{value}\n{use}", ""), (value, use, ""))


def buffer(write):
    start, use = "{h} = torch.zeros(4, 3)", f"{write}\nout = {{h}}.tanh() + net(batch)"
    return Fault("reused-buffer", (start, use, "{h} = {h}.detach()"), (start, use, ""))


def overwritten(activation, operator):
    make = f"{{h}} = net(batch).{activation}()"
    return Fault(
        "modified-in-place",
        ("", f"{make}\n{{h}} = {{h}} {operator} gain\nout = {{h}}", ""),
        ("", f"{make}\n{{h}} {operator}= gain\nout = {{h}}", ""),
    )


def leak(start, store):
    start, use = f"{{h}} = {start}", "out = net(batch)"
    return Fault("graph-leak", (start, use, store.replace("loss", "loss.detach()")), (start, use, store))


STEPS = ["{h} = (net({h}) + batch).tanh()", "{h} = 0.5 * {h} + net(batch)", "{h} = net(batch * {h}.cos())"]
faults = st.one_of(
    st.builds(carried, st.sampled_from(STEPS), st.sampled_from([1, 3])),
    st.builds(
        derived, st.sampled_from(["gain.exp()", "gain.softmax(0)", "gain + gain", "gain / gain.norm()"])
    ),
    st.builds(buffer, st.sampled_from(["{h}[:2] = net(batch)[:2]", "{h}.copy_(net(batch))"])),
    st.builds(overwritten, st.sampled_from(["exp", "sigmoid", "tanh"]), st.sampled_from("+-*")),
    st.sampled_from(
        [leak("0", "{h} += loss"), leak("0", "{h} = 0.9 * {h} + loss"), leak("[]", "{h}.append(loss)")]
    ),
)


def program(parts, holder, name, optimizer, loop, in_function, flag):
    start, forward, end = (part.replace("{h}", holder.format(name)) for part in parts)
    lines = [
        forward,
        "loss = (out * gain - 1).square().mean()",
        f"loss.backward({flag})",
        OPTIMIZERS[optimizer],
        end,
    ]
    body = "\n".join(filter(None, lines))
    training = loop.format(body=textwrap.indent(body, " " * 4), deeper=textwrap.indent(body, " " * 8))
    training = "\n".join(filter(None, [HOLDERS[holder], start, training]))
    if in_function:
        training = f"def train(net, data):\n{textwrap.indent(training, '    ')}\ntrain(net, data)"
    return f"{optimizer}\n{training}"


def workspace():
    setup = """
    import types, torch
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.Tanh(), torch.nn.Linear(5, 3))
    gain = torch.tensor([0.5, 1.0, 1.5], requires_grad=True)
    weights = [gain, *net.parameters()]
    data = torch.randn(4, 4, 3)
    """
    exec(textwrap.dedent(setup), namespace := {"__name__": "__main__"})
    return namespace


def learnt(source):
    exec(source, namespace := workspace())
    return torch.cat([weight.detach().flatten() for weight in namespace["weights"]])


@pytest.mark.slow
@settings(max_examples=60, derandomize=True, deadline=None, database=None, phases=[Phase.generate])
@given(
    fault=faults,
    holder=st.sampled_from(list(HOLDERS)),
    name=st.sampled_from(["memo", "z9", "größe"]),
    optimizer=st.sampled_from(list(OPTIMIZERS)),
    loop=st.sampled_from(LOOPS),
    in_function=st.booleans(),
    masked=st.booleans(),
)
def test_an_injected_fault_is_named_and_repaired(fault, holder, name, optimizer, loop, in_function, masked):
    shape = holder, name, optimizer, loop, in_function
    correct = program(fault.correct, *shape, "")
    faulty = program(fault.faulty, *shape, "retain_graph=True" * (masked and fault.kind != "graph-leak"))
    assert autograd_magic.check(correct, workspace(), budget=100).status == "clean"

    report = autograd_magic.check(faulty, workspace(), budget=100)
    assert [(finding.kind, finding.tensors) for finding in report.findings] == [
        (fault.kind, (holder.format(name),))
    ]
    assert report.repair.verified
    for repair in (report.repair, *report.repair.alternatives):
        ast.parse(repair.edits[0].after)
    repaired = report.repair.edits[0].after
    assert "retain_graph" not in repaired
    assert torch.allclose(learnt(repaired), learnt(correct), atol=1e-6)
    assert autograd_magic.check(repaired, workspace(), budget=100).status == "clean"
