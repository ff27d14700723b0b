import os
from pathlib import Path

import pytest

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def wandb(session, offline):
    wandb = pytest.importorskip("wandb")
    session.run("import wandb")
    yield wandb
    wandb.teardown()


def test_a_run_that_the_cell_starts_is_a_disabled_one(dry, wandb, server):
    report = dry("""
        wandb.login()
        with wandb.init(project="p", name="first", mode="online", config=dict(lr=0.1)) as run:
            assert wandb.config.as_dict() == dict(run.config) == dict(lr=0.1)
            assert "runs/" + run.id and run.name == "first"
            wandb.watch(model)
            step()
            wandb.log(dict(loss=0.5, table=wandb.Table(["a"], [[1]])))
            assert run.summary["loss"] == 0.5
            run.log_artifact(wandb.Artifact("weights", "model")).wait()
        wandb.init()
    """)
    assert "Nothing was sent or stored with wandb." in " ".join(report.notes)
    assert (wandb.run, server.requests) == (None, [])
    with pytest.raises(wandb.Error, match=r"wandb\.init"):
        wandb.log({})


def test_the_first_real_run_reads_the_environment_anew(dry, wandb):
    dry("wandb.init(); step()")
    os.environ["WANDB_PROJECT"] = "later"
    with wandb.init() as run:
        assert (run.project, run.offline, run.disabled) == ("later", True, False)


def test_a_run_from_an_earlier_cell_is_left_as_it_was(dry, session, wandb):
    session.run("run = wandb.init(config=dict(lr=0.1))\nlog = wandb.log\nlog(dict(first=1))")
    dry("""
        wandb.config.update(dict(lr=0.2, dry_setting=1), allow_val_change=True)
        step()
        log(dict(dry_metric=2))
        run.summary["dry_best"] = wandb.summary["dry_metric"] + wandb.summary["first"]
        assert run.summary["dry_best"] == 3
        with run:
            pass
        wandb.finish()
    """)
    assert (wandb.run, wandb.config.as_dict()) == (session["run"], {"lr": 0.1})
    session.run("log(dict(real_metric=3))\nwandb.finish()")
    (record,) = (path.read_bytes() for path in Path("wandb").glob("offline-run-*/*.wandb"))
    assert b"real_metric" in record
    assert b"dry_" not in record
