"""Where two remedies both run, the program's own evidence has to put the right one first."""

import pytest

from tests.shells import LINEAR_MODEL, added_lines

UPDATE = "opt.step(); opt.zero_grad()"
READER = """
import random
class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.GRU(3, 2)
        self.h = torch.zeros(1, 2)
    def forward(self, steps):
        out, self.h = self.rnn(steps, self.h)
        return out.sum()
net = Reader()
opt = torch.optim.SGD(net.parameters(), lr=0.1)
even, uneven = list(torch.randn(3, 4, 3)), [torch.randn(n, 3) for n in (2, 4, 3)]
"""
RESET, CARRY = "net.h = torch.zeros(1, 2)", "net.h = net.h.detach()"
LOOPS = {
    "a stream": ("for steps in even:", CARRY),
    "random picks": ("for _ in range(3):\n    steps = random.choice(even)", RESET),
    "lengths of their own": ("for steps in uneven:", RESET),
    "the same data": ("steps = x\nfor _ in range(3):", RESET),
}


@pytest.fixture
def check(session):
    session.run(LINEAR_MODEL)
    return lambda *cells: session.check(*cells, options="--budget 100")


@pytest.mark.parametrize(("header", "first"), LOOPS.values(), ids=LOOPS)
def test_a_state_is_reset_if_no_sequence_goes_on(check, header, first):
    repair = check(READER, f"{header}\n    net(steps).backward()\n    {UPDATE}").repair
    assert added_lines(repair) == [first]
    assert {first, *added_lines(repair.alternatives[0])} == {RESET, CARRY}


@pytest.mark.parametrize(("start", "first"), [("pass", RESET), ("net.h = torch.zeros(1, 2) ", CARRY)])
def test_a_stream_is_one_that_each_epoch_starts_again(check, start, first):
    cell = f"""
    for _ in range(2):
        {start}
        for steps in even:
            net(steps).backward()
            {UPDATE}
    """
    assert added_lines(check(READER, cell).repair) == [first]


def test_a_spare_function_that_detaches_speaks_for_carrying_over(check):
    cell = f"for steps in uneven:\n    net(steps).backward()\n    {UPDATE}"
    repair = check(READER, "def loosen(t):\n    return t.detach()", cell).repair
    assert added_lines(repair) == ["net.h = loosen(net.h)"]


def test_the_line_that_starts_a_state_moves_into_the_loop(check):
    cell = f"""
    h = torch.ones(1, 2)
    for steps in uneven:
        out, h = net.rnn(steps, h)
        out.sum().backward()
        {UPDATE}
    """
    repair = check(READER, cell).repair
    assert added_lines(repair) == ["h = torch.ones(1, 2)"]
    assert repair.edits[0].after.count("ones") == 1


def test_a_list_is_emptied_with_those_that_are_paired_with_it(check):
    cell = f"""
    scores, rewards, log = [], [], []
    for episode in range(3):
        for t in range(2):
            scores.append(model(x[t]))
            rewards.append(float(episode + t))
            log.append(t)
        sum(score * reward for score, reward in zip(scores, rewards)).backward()
        {UPDATE}
    """
    assert added_lines(check(cell).repair) == ["scores = []", "rewards = []"]


def test_a_running_statistic_in_a_buffer_is_no_part_of_the_graph(check):
    cell = f"""
    model.register_buffer("centre", torch.zeros(1))
    for _ in range(3):
        out = model(x)
        model.centre = 0.9 * model.centre + 0.1 * out.mean(0)
        (out - model.centre).square().mean().backward()
        {UPDATE}
    """
    expected = "model.centre = 0.9 * model.centre + 0.1 * out.mean(0).detach()"
    assert added_lines(check(cell).repair) == [expected]


def test_a_penalty_on_its_weights_does_not_make_a_models_output_a_constant(check):
    cell = f"""
    scale = torch.ones((), requires_grad=True)
    opt.add_param_group({{"params": [scale]}})
    out = model(x)
    for _ in range(3):
        penalty = sum(p.square().sum() for p in model.parameters())
        ((out * scale).tanh().mean() + penalty).backward()
        {UPDATE}
    """
    assert added_lines(check(cell).repair) == ["out = model(x)"]


def test_a_step_is_not_moved_past_another_optimizers_loss(check):
    cell = """
    for _ in range(3):
        judge.zero_grad()
        (critic(model(x).detach()).mean() - critic(y).mean()).backward()
        judge.step()
        opt.zero_grad()
        opt.step()
        critic(model(x)).mean().backward()
    """
    setup = "critic = nn.Linear(1, 1)\njudge = torch.optim.SGD(critic.parameters(), lr=0.1)"
    repair = check(setup, cell).repair
    after = repair.edits[0].after if repair else cell
    assert after.index("judge.step()") < after.index("opt.zero_grad()")


@pytest.mark.parametrize(("item", "first"), [("x[t]", "h = start()"), ("x[t + i]", "h = h.detach()")])
def test_a_loop_over_the_same_steps_starts_afresh(check, item, first):
    setup = "cell = nn.RNNCell(3, 2)\ndef start():\n    return torch.zeros(2)\nh = start()"
    cell = f"""
    for i in range(3):
        for t in range(2):
            item = {item}
            h = cell(item, h)
        h.sum().backward()
    """
    assert added_lines(check(setup, cell).repair) == [first]


SHUFFLED = """
from torch.utils.data import DataLoader, SubsetRandomSampler
loader = DataLoader(torch.randn(12, 3), batch_size=4, sampler=SubsetRandomSampler(range(12)))
cell = nn.GRUCell(3, 2)
opt = torch.optim.SGD(cell.parameters(), lr=0.1)
"""


@pytest.mark.parametrize("make", ["zeros", "rand"])
def test_a_state_in_several_parts_is_reset_by_the_line_that_starts_it(check, make):
    setup = f"""
    def start():
        return torch.zeros(4, 2), torch.{make}(4, 2)
    def advance(batch, h, gate):
        h = cell(batch, h * gate)
        return h, h.detach().sigmoid()
    """
    cell = f"""
    for epoch in range(2):
        h, gate = start()
        for batch in loader:
            for _ in range(2):
                h, gate = advance(batch, h, gate)
            h.sum().backward()
            {UPDATE}
    """
    repair = check(SHUFFLED, setup, cell).repair
    assert (repair.verified, added_lines(repair)) == (True, ["h, gate = start()"])
    assert repair.edits[0].after.count("start()") == 1


def test_a_loader_shuffles_behind_an_iterator_too(check):
    cell = f"""
    h, batches = torch.ones(4, 2), iter(loader)
    for _ in range(3):
        h = cell(next(batches), h)
        h.sum().backward()
        {UPDATE}
    """
    assert added_lines(check(SHUFFLED, cell).repair) == ["h = torch.ones(4, 2)"]


def test_a_detach_between_shuffled_batches_is_not_verified_for_want_of_a_reset(check):
    cell = f"""
    def train(h):
        for batch in loader:
            h = cell(batch, h)
            h.sum().backward()
            {UPDATE}
    train(torch.ones(4, 2))
    """
    repair = check(SHUFFLED, cell).repair
    assert (repair.verified, repair.remedies) == (False, ("detach",))
    assert "shuffled" in repair.evidence


def test_a_function_that_only_reads_a_tensors_data_is_no_way_to_cut(check):
    label = "def label(out):\n    best, index = out.data.topk(1)\n    return index"
    cell = f"for steps in uneven:\n    net(steps).backward()\n    {UPDATE}"
    assert added_lines(check(READER, label, cell).repair) == [RESET]


TWO_VIEWS = """
import torch.nn.functional as F
criterion, other = nn.MSELoss(), nn.Linear(3, 1)
opt.add_param_group({{"params": other.parameters()}})
for _ in range(3):
    aim = {source}(x).sigmoid()
    {loss}(model(x + 1).sigmoid(), aim).backward()
    {second}.backward()
    opt.step(); opt.zero_grad()
"""


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("loss", ["F.mse_loss", "F.kl_div", "F.binary_cross_entropy", "criterion"])
def test_a_target_that_two_passes_share_is_detached_before_it_is_trained(check, loss):
    second = f"{loss}(model(x - 1).sigmoid(), target=aim)"
    repair = check(TWO_VIEWS.format(source="model", loss=loss, second=second)).repair
    assert added_lines(repair) == ["aim = model(x).sigmoid().detach()"]
    assert repair.alternatives[0].remedies == ("merge",)


@pytest.mark.parametrize(
    ("source", "second"),
    [
        ("other", "F.mse_loss(model(x - 1), aim)"),
        ("model", "F.mse_loss(aim, model(x - 1))"),
        ("model", "torch.dist(model(x - 1), aim)"),
        ("model", "(F.mse_loss(model(x - 1), aim) + aim.mean())"),
    ],
    ids=["its only route", "a prediction", "no loss of torch's", "a term too"],
)
def test_a_shared_value_that_is_more_than_a_target_keeps_its_graph(check, source, second):
    repair = check(TWO_VIEWS.format(source=source, loss="F.mse_loss", second=second)).repair
    assert repair.verified
    assert repair.remedies == ("merge",)
