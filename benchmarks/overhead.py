"""Time per run: plain, under a check, and under `detect_anomaly`, taking turns in one kernel."""

import statistics
import sys
import textwrap

from kernel import new_kernel

ROUNDS = 11
RUNS = 2
CELL_SECONDS = 1
CHECK = f"%%autograd_check --runs {RUNS} --no-shorten --diagnose-only --strict -o report"
WORKLOADS = {
    "tiny MLP with Adam": (
        """
        model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 1))
        opt = torch.optim.Adam(model.parameters())
        x, y = torch.randn(16, 8), torch.randn(16, 1)
        """,
        """
        loss = nn.functional.mse_loss(model(x), y)
        opt.zero_grad()
        loss.backward()
        opt.step()
        """,
    ),
    "LSTMCell loop": (
        """
        cell = nn.LSTMCell(8, 32)
        opt = torch.optim.SGD(cell.parameters(), lr=0.01)
        frames = torch.randn(30, 16, 8)
        """,
        """
        state = None
        for frame in frames:
            state = cell(frame, state)
        opt.zero_grad()
        state[0].square().mean().backward()
        opt.step()
        """,
    ),
    "scalar loop": (
        """
        rate = torch.tensor(0.5, requires_grad=True)
        opt = torch.optim.SGD([rate], lr=0.001)
        """,
        """
        level = torch.tensor(1.0)
        for _ in range(100):
            level = level * rate + 0.1
        opt.zero_grad()
        level.backward()
        opt.step()
        """,
    ),
    "4-layer transformer": (
        """
        layer = nn.TransformerEncoderLayer(128, 4, 256, batch_first=True)
        model = nn.TransformerEncoder(layer, 4)
        opt = torch.optim.AdamW(model.parameters())
        x = torch.randn(8, 64, 128)
        """,
        """
        loss = model(x).square().mean()
        opt.zero_grad()
        loss.backward()
        opt.step()
        """,
    ),
}


def loop(body, steps):
    return f"for step in range({steps}):\n{textwrap.indent(textwrap.dedent(body).strip(), '    ')}"


def measure(setup, body):
    """Times over a plain run's: the first, slower traced run; the whole check, per run; `detect_anomaly`."""
    with new_kernel() as kernel:
        kernel.run(setup)
        kernel.run(loop(body, 5))
        steps = 5
        for _ in range(2):  # the first guess rests on too few steps
            steps = max(2, round(CELL_SECONDS * steps / kernel.run(loop(body, steps))))
        cell = (
            f"start = time.perf_counter()\n{loop(body, steps)}\nprint(seconds := time.perf_counter() - start)"
        )

        def plain(code=cell):
            kernel.run(code)
            return kernel.value("seconds")

        traced, whole = [], []
        for _ in range(ROUNDS):
            before = plain()
            checked = kernel.run(f"{CHECK}\n{cell}")
            seconds = (before + plain()) / 2
            traced.append(float(kernel.value("report.output")) / seconds)
            whole.append(checked / RUNS / seconds)
        anomaly = plain(
            "with torch.autograd.detect_anomaly(check_nan=False):\n" + textwrap.indent(cell, "    ")
        )
        return traced, whole, anomaly / seconds


if __name__ == "__main__":
    columns = "Traced run | Its range | Whole check, per run | `detect_anomaly`"
    print(f"| Cell of about {CELL_SECONDS} s | {columns} |")
    print("|---|---|---|---|---|")
    for name, (setup, body) in WORKLOADS.items():
        if all(word in name for word in sys.argv[1:]):
            traced, whole, anomaly = measure(setup, body)
            ours = f"{statistics.median(traced):.2f} | {min(traced):.2f} to {max(traced):.2f}"
            print(f"| {name} | {ours} | {statistics.median(whole):.2f} | {anomaly:.1f} |", flush=True)
