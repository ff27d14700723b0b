import os
from pathlib import Path

import pytest

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def mlflow(session, offline):
    mlflow = pytest.importorskip("mlflow")
    session.run("import mlflow\nfrom pathlib import Path")
    yield mlflow
    mlflow.end_run()
    mlflow.set_tracking_uri(None)
    mlflow.tracking.fluent._active_experiment_id = None


@pytest.fixture(params=["folder", "database", "server"])
def uri(request, server, tmp_path):
    if request.param == "database":
        pytest.importorskip("alembic")
        return f"sqlite:///{tmp_path}/runs.db"
    if request.param == "folder":
        os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
        return (tmp_path / "runs").as_uri()
    return server.url


def test_a_run_that_the_cell_starts_can_be_read_back(dry, mlflow, uri, server):
    report = dry(f"""
        mlflow.set_tracking_uri({uri!r})
        assert mlflow.get_tracking_uri() == {uri!r}
        experiment = mlflow.set_experiment("new")
        with mlflow.start_run(log_system_metrics=True) as run:
            assert mlflow.active_run().info.run_id == run.info.run_id
            mlflow.log_params(dict(lr=0.1))
            step()
            mlflow.log_metric("loss", 0.5, synchronous=False).wait()
            mlflow.log_text("hello", "notes.txt")
        assert mlflow.get_run(run.info.run_id).data.metrics == dict(loss=0.5)
        assert mlflow.get_experiment_by_name("new").experiment_id == experiment.experiment_id
        assert mlflow.artifacts.load_text("runs:/" + run.info.run_id + "/notes.txt") == "hello"
        mlflow.start_run(); mlflow.end_run()
    """)
    assert "Nothing was sent or stored with MLflow." in " ".join(report.notes)
    assert (mlflow.active_run(), mlflow.is_tracking_uri_set(), server.requests) == (None, False, [])


def test_a_run_from_an_earlier_cell_is_left_as_it_was(dry, session, mlflow, uri, server):
    session.run(f"""
        mlflow.set_tracking_uri({uri!r})
        mlflow.set_experiment("old")
        run, client = mlflow.start_run(), mlflow.MlflowClient()
        mlflow.log_metric("loss", 1.0)
        mlflow.log_text("real", "notes.txt")
    """)
    server.requests.clear()
    run_id = session["run"].info.run_id
    earlier = [] if uri == server.url else [1.0]
    dry(f"""
        step()
        client.log_metric(run.info.run_id, "loss", 0.5)
        values = [metric.value for metric in client.get_metric_history(run.info.run_id, "loss")]
        assert values[: {len(earlier) + 1}] == {[*earlier, 0.5]}
        mlflow.log_text("dry", "notes.txt")
        mlflow.end_run()
        mlflow.start_run()
    """)
    assert (mlflow.active_run().info.run_id, server.requests) == (run_id, [])
    mlflow.log_metric("loss", 2.0)
    if uri == server.url:
        assert any("log-metric" in path for path in server.requests)
    else:
        assert [metric.value for metric in session["client"].get_metric_history(run_id, "loss")] == [1, 2]


def test_a_store_that_the_check_opened_first_works_afterwards(dry, mlflow, tmp_path):
    os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
    mlflow.set_tracking_uri(tmp_path / "runs")
    dry("step(); mlflow.log_metric('loss', 1)")
    mlflow.log_metric("loss", 2)
    assert [path.read_text().split()[1] for path in Path("runs").rglob("loss")] == ["2.0"]


def test_a_model_can_be_logged_registered_and_loaded(dry):
    dry("""
        step()
        with mlflow.start_run():
            info = mlflow.pytorch.log_model(model, name="net", serialization_format="pickle")
        assert mlflow.register_model(info.model_uri, "best").name == "best"
        assert torch.equal(mlflow.pytorch.load_model(info.model_uri)(x), model(x))
    """)
