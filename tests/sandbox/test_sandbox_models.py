"""No model is ever really trained, wherever it is kept."""

import types

import pytest
import torch
import torch.distributed as dist

from autograd_magic import check
from autograd_magic.sandbox import CannotSave, SnapshotTooLarge, agenda, memory

MODEL = """
import logging, threading, types, weakref
model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4))
scale = torch.ones(4, requires_grad=True)
parts = model, scale, torch.optim.Adam([*model.parameters(), scale])
"""
TRAIN = """
model, scale, opt = {}
opt.zero_grad(); nn.init.zeros_(model[0].bias); model[0].weight.data.mul_(2)
(model(torch.randn(5, 3)) * scale).square().sum().backward(); opt.step()
opt.param_groups[0]["lr"] = 9; model.eval().double()
"""
KEEPERS = {
    "a library's global": ("library.parts = parts", "library.parts"),
    "a logger": ("keeper = logging.Logger('x'); keeper.parts = parts", "keeper.parts"),
    "a service": ("keeper = types.SimpleNamespace(parts=parts, thread=threading.Thread())", "keeper.parts"),
    "a thread's storage": ("keeper = threading.local(); keeper.parts = parts", "keeper.parts"),
    "the shell's history": ("Out[1] = parts", "Out[1]"),
    "the end of a crowd": ("keeper = [[n] for n in range(2000)] + [parts]", "keeper[-1]"),
    "the end of a chain": (
        "library.get = lambda parts=parts: parts\nfor _ in range(2000): parts = [parts]\nkeeper = parts",
        "library.get()",
    ),
}


def trained_state(parts):
    model, scale, opt = parts
    gradients = [p.grad for p in (*model.parameters(), scale)]
    return repr((model.state_dict(), model.training, scale, gradients, opt.state_dict()))


def hide(notebook, setup):
    notebook.update(library=types.ModuleType("library"), Out={})
    notebook.run(MODEL + "(model(torch.randn(5, 3)) * scale).sum().backward(); parts[2].step()")
    parts = notebook["parts"]
    notebook.run(f"{setup}\ndel model, scale, parts")
    return parts


@pytest.mark.parametrize("eager_bytes", [0, memory.EAGER_BYTES])
@pytest.mark.parametrize(("setup", "access"), KEEPERS.values(), ids=KEEPERS)
def test_a_model_that_the_search_misses_is_put_back(notebook, monkeypatch, setup, access, eager_bytes):
    monkeypatch.setattr(agenda, "MOST_RECORDS", 200)
    monkeypatch.setattr(memory, "EAGER_BYTES", eager_bytes)
    parts = hide(notebook, setup)
    before = trained_state(parts)
    notebook.dry_run(TRAIN.format(access), hidden={"Out"})
    assert trained_state(parts) == before


def test_a_hidden_schedule_is_put_back(notebook):
    library = notebook["library"] = types.ModuleType("library")
    library.schedule = torch.optim.lr_scheduler.StepLR(torch.optim.SGD([torch.ones(1)], lr=1), 1)
    notebook.dry_run("library.schedule.optimizer.step(); library.schedule.step()")
    assert (library.schedule.last_epoch, library.schedule.get_last_lr()) == (0, [1])


def test_a_nested_data_set_is_searched_last_and_named_once(notebook, monkeypatch):
    monkeypatch.setattr(agenda, "MOST_RECORDS", 1000)
    notebook.run("docs = [[dict(tokens=[1]) for _ in range(60)] for _ in range(60)]; far = [[[[[[[0]]]]]]]")
    assert notebook.lost_by("far[0][0][0][0][0][0][0] = 1") == ["docs"]
    assert notebook["far"] == [[[[[[[0]]]]]]]


def test_an_optimizer_that_writes_from_native_code_is_undone(notebook, monkeypatch):
    monkeypatch.setattr(memory, "EAGER_BYTES", 0)
    notebook["library"] = types.ModuleType("library")
    notebook.run("""
        import ctypes
        class Native(torch.optim.Optimizer):
            def step(self): ctypes.memset(library.w.data_ptr(), 0, 4)
        library.w = torch.ones(1, requires_grad=True); library.opt = Native([library.w], {})
    """)
    notebook.dry_run("library.opt.step(); assert library.w == 0")
    assert notebook["library"].w == 1


def test_a_hidden_model_that_does_not_fit_stops_the_trial_even_if_the_cell_goes_on(notebook, monkeypatch):
    monkeypatch.setattr(memory, "EAGER_BYTES", 0)
    monkeypatch.setattr(memory, "free_memory", lambda: 10**6)
    library = notebook["library"] = types.ModuleType("library")
    library.w = torch.ones(10**6, requires_grad=True)
    with pytest.raises(SnapshotTooLarge):
        notebook.dry_run("try: library.w.data.zero_()\nexcept Exception: pass")
    assert library.w.min() == 1


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs a tensor with an opaque layout")
def test_a_leaf_that_cannot_be_saved_stops_only_a_cell_that_trains_it(notebook):
    notebook.run("w = torch.ones(2, 2).to_mkldnn().requires_grad_(); opt = torch.optim.SGD([w])")
    assert notebook.lost_by("torch.ones(1, requires_grad=True).sum().backward()") == ["w"]
    with pytest.raises(CannotSave, match="`w`"):
        notebook.dry_run("opt.step()")
    report = check("w.to_dense().sum().backward()", notebook)
    assert (report.status, notebook["w"].grad) == ("could-not-check", None)
    notebook.clear()


@pytest.fixture
def process_group(tmp_path_factory):
    if not dist.is_available():
        pytest.skip("needs torch.distributed")
    store = tmp_path_factory.mktemp("group") / "store"
    dist.init_process_group("gloo", init_method=store.as_uri(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


@pytest.mark.parametrize("earlier_steps", [0, 1, 2])
@pytest.mark.parametrize("option", ["static_graph", "gradient_as_bucket_view"])
def test_distributed_training_goes_on_as_in_a_twin(notebook, process_group, option, earlier_steps):
    train = "for _ in range({}): opt.zero_grad(False); ddp(x).square().sum().backward(); opt.step()"

    def weights(is_checked):
        notebook.run(f"""
            torch.manual_seed(0); x = torch.randn(4, 3)
            ddp = nn.parallel.DistributedDataParallel(nn.Linear(3, 2), {option}=True)
            opt = torch.optim.SGD(ddp.parameters(), lr=0.01)
            {train.format(earlier_steps)}
        """)
        if is_checked:
            assert notebook.lost_by(train.format(3) + "\nddp(x)", trials=2) == []
        notebook.run(train.format(3))
        return notebook.pop("ddp").module.weight.tolist()

    assert weights(is_checked=True) == weights(is_checked=False)
