"""What watch mode adds to a cell. Watched and plain runs alternate in one kernel."""

import re
import statistics

from kernel import new_kernel

PAIRS = 101

# From before the first of the shell's callbacks to after the last, so that ours are counted and the
# messages to and from the kernel are not. CPU time, because other processes share the cores.
STOPWATCH = """
callbacks, laps = get_ipython().events.callbacks, []
callbacks["pre_run_cell"].insert(0, lambda _: laps.append(-time.thread_time()))
callbacks["post_run_cell"].append(lambda _: laps and laps.append(laps.pop() + time.thread_time()))
"""
TRAIN = """
for _ in range({steps}):
    opt.zero_grad()
    loss = {loss}
    loss.backward()
    opt.step()
"""
LEAK = "total = 0" + TRAIN + "    total += loss"
MLP = """
model = nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 1))
opt, x = torch.optim.Adam(model.parameters()), torch.randn(32, 16)
"""
LSTM = """
model = nn.LSTMCell(8, 32)
opt, x = torch.optim.Adam(model.parameters()), torch.randn(20, 16, 8)
def unrolled():
    state = None
    for step in x:
        state = model(step, state)
    return state[0].square().mean()
"""
TRANSFORMER = """
model = nn.TransformerEncoderLayer(64, 4, 256, batch_first=True)
opt, x = torch.optim.Adam(model.parameters()), torch.randn(16, 32, 64)
"""
MEAN_SQUARE = "model(x).square().mean()"
TRAINING_CELLS = {
    "tiny MLP, 300 steps": (MLP, TRAIN.format(steps=300, loss=MEAN_SQUARE)),
    "LSTMCell over 20 inputs, 40 steps": (LSTM, TRAIN.format(steps=40, loss="unrolled()")),
    "transformer layer, 15 steps": (TRANSFORMER, TRAIN.format(steps=15, loss=MEAN_SQUARE)),
}
OBJECTS = """
class Record:
    def __init__(self, value):
        self.value = value
def make(i):
    kinds = [torch.ones(2), model[0].bias * 2, Record(torch.ones(2)), {"id": i}, [i], str(i)]
    return kinds[i % len(kinds)]
"""
NAMESPACES = {
    "no other object": "pass",
    "10,000 objects in a list": "objects = [make(i) for i in range(10_000)]",
    "10,000 variables": "globals().update({f'v{i}': make(i) for i in range(10_000)})",
    "10,000 variables, each with a graph": "globals().update({f'v{i}': make(1) for i in range(10_000)})",
}


def pairs_of_runs(kernel, cell, runs=1):
    """For each of the runs in a row: pairs of seconds, plain and watched. Which goes first alternates."""
    pairs = [[] for _ in range(runs)]
    for number in range(PAIRS):
        seconds = {}
        for mode in ("off", "on") if number % 2 else ("on", "off"):
            # One step first, so that watch mode has earlier graphs to compare with.
            kernel.run(f"%autograd_watch {mode}\n" + re.sub(r"range\(\d+\)", "range(1)", cell))
            for _ in range(runs):
                kernel.run(cell)
            seconds[mode] = kernel.value(f"laps[-{runs}:]")
        for run in range(runs):
            pairs[run].append((seconds["off"][run], seconds["on"][run]))
    return pairs


def print_ratio(name, pairs):
    plain = statistics.median(off for off, _ in pairs)
    print(f"{name:40}{plain * 1e3:7.0f} ms{statistics.median(on / off for off, on in pairs):18.3f}")


def main():
    with new_kernel() as kernel:
        kernel.run(STOPWATCH)
        print(f"{'Training cell':40}{'plain':>10}{'watched / plain':>18}")
        for name, (setup, cell) in TRAINING_CELLS.items():
            kernel.run(setup)
            print_ratio(name, *pairs_of_runs(kernel, cell))
        kernel.run(MLP)
        noted, again = pairs_of_runs(kernel, LEAK.format(steps=300, loss=MEAN_SQUARE), runs=2)
        print_ratio("tiny MLP that leaks, with its note", noted)
        print_ratio("tiny MLP that leaks, run again", again)

        print(f"\n{'One training step, beside':40}{'added':>10}{'95th percentile':>18}")
        kernel.run(MLP + OBJECTS)
        for name, setup in NAMESPACES.items():
            kernel.run(setup)
            step = TRAIN.format(steps=1, loss=MEAN_SQUARE)
            added = [(on - off) * 1e3 for off, on in pairs_of_runs(kernel, step)[0]]
            print(
                f"{name:40}{statistics.median(added):7.1f} ms{statistics.quantiles(added, n=20)[-1]:15.1f} ms"
            )


if __name__ == "__main__":
    main()
