"""Training steps that a check takes when each is too slow for the budget."""

import textwrap

from kernel import new_kernel

STEP_SECONDS = 0.2
BUDGET_SECONDS = 0.667
# Among the builtins the count is out of the dry run's reach.
SETUP = """
import builtins, itertools
builtins.count_step = itertools.count().__next__
cell = nn.GRUCell(3, 8)
opt = torch.optim.Adam(cell.parameters())
"""
STEP = """
count_step(); time.sleep({seconds})
hidden = cell(torch.randn(4, 3), {state})
loss = hidden.square().mean()
opt.zero_grad()
loss.backward()
opt.step()
{last}"""
VARIANTS = {
    "Clean": ("hidden.detach()", ""),
    "Carried state, with its verified repair": ("hidden", ""),
    "A leak, with its verified repair": ("hidden.detach()", "log.append(loss)"),
}
DEPTHS = (1, 2, 3)


def steps(state, last, depth):
    code = STEP.format(seconds=STEP_SECONDS, state=state, last=last).strip()
    for level in range(depth):
        code = f"for _{level} in range(100):\n{textwrap.indent(code, '    ')}"
    with new_kernel() as kernel:
        kernel.run(SETUP)
        magic = f"%%autograd_check --budget {BUDGET_SECONDS} -o report"
        kernel.run(f"{magic}\nhidden, log = torch.zeros(4, 8), []\n{code}")
        assert kernel.value("report.repair.verified if report.findings else report.status == 'clean'")
        return kernel.value("count_step()")


if __name__ == "__main__":
    print("| Steps taken | One loop | Two nested | Three nested |\n|---|---|---|---|")
    for name, variant in VARIANTS.items():
        print(f"| {name} | {' | '.join(str(steps(*variant, depth)) for depth in DEPTHS)} |", flush=True)
