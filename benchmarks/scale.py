"""Long cells, large data, deep graphs, and the cost of loading."""

import statistics
import sys

from kernel import new_kernel

HOUR = """
for epoch in range(20):
    for step in range({steps}):
        time.sleep({pause})
        hidden = cell(torch.randn(4, 3), {state})
        loss = hidden.square().mean()
        opt.zero_grad()
        loss.backward()
        opt.step()
        {last}
"""
READS_DATA = """
for step in range(20):
    loss = model(torch.tensor(data[step].tolist())).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
"""
PEAK_MB = (
    "resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == 'darwin' else 2**10)"
)


def hour_long_cells():
    variants = {
        "clean": ("hidden.detach()", "pass"),
        "carried state": ("hidden", "pass"),
        "leak": ("hidden.detach()", "log.append(loss)"),
        "clean, with a line that runs every 1,000 steps": (
            "hidden.detach()",
            "if step == 999: log.append(0)",
        ),
        "leak, with such a line": ("hidden.detach()", "log.append(loss)\n        if step == 999: best = 0"),
    }
    for pause, steps in ((0, 400_000), (0.05, 3600)):
        for name, (state, last) in variants.items():
            with new_kernel() as kernel:
                kernel.run("cell = nn.GRUCell(3, 8); opt = torch.optim.Adam(cell.parameters())")
                kernel.run("hidden, log = torch.zeros(4, 8), []")
                cell = HOUR.format(steps=steps, pause=pause, state=state, last=last)
                seconds = kernel.run(f"%%autograd_check -o report{cell}")
                outcome = kernel.value(
                    "'verified repair' if report.repair and report.repair.verified else report.status"
                )
                yield (
                    f"An hour of training, {pause * 1000:.0f} ms pause a step: {name}",
                    f"{seconds:.1f} s, {outcome}",
                )


def large_dataset():
    makers = {
        "tensor": "torch.ones({}, 500)",
        "NumPy array": "numpy.ones(({}, 500), 'float32')",
    }
    for name, maker in makers.items():
        with new_kernel() as kernel:
            kernel.run("model = nn.Linear(500, 1); opt = torch.optim.SGD(model.parameters(), lr=1e-4)")
            kernel.run("import resource, sys, numpy")
            seconds = []
            for rows in (100, 1_000_000):
                kernel.run(f"data = {maker.format(rows)}")
                before = kernel.value(PEAK_MB)
                seconds.append(kernel.run(f"%%autograd_check --strict{READS_DATA}"))
            extra = f"{kernel.value(PEAK_MB) - before:.0f} MB and {seconds[1] - seconds[0]:.2f} s extra"
            yield f"A 2 GB {name} in the namespace", extra


def deep_graphs():
    for nodes in (100_000, 1_000_000):
        with new_kernel() as kernel:
            cell = f"x = w\nfor _ in range({nodes}):\n    x = x * 1.0\nx.backward()"
            kernel.run("w = torch.ones(1, requires_grad=True)")
            clean = kernel.run(f"%%autograd_check --strict\n{cell}")
            kernel.run(cell.removesuffix("x.backward()"))
            faulty = kernel.run("%%autograd_check --diagnose-only -o report\nx.backward()")
            assert kernel.value("report.findings[0].tensors") == ["x"]
            kernel.run("del x")
            yield (
                f"A chain of {nodes:,} nodes",
                f"{clean:.1f} s clean, {faulty:.1f} s faulty; freed with no crash",
            )


def loading():
    seconds = []
    for _ in range(5):
        with new_kernel(warm=False) as kernel:
            kernel.run("pass")
            seconds.append(kernel.run("%load_ext autograd_magic"))
    yield "`%load_ext`, median of 5", f"{statistics.median(seconds) * 1000:.0f} ms"


if __name__ == "__main__":
    print("| Measure | Result |\n|---|---|")
    for benchmark in (hour_long_cells, large_dataset, deep_graphs, loading):
        if not sys.argv[1:] or benchmark.__name__ in sys.argv[1:]:
            for measure, result in benchmark():
                print(f"| {measure} | {result} |", flush=True)
