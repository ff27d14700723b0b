"""MLflow runs as usual, on stores of its own kind whose files the file sandbox discards.

A store on this machine is opened afresh, so that it can be read. Any other is replaced by an empty one.
"""

from __future__ import annotations

import contextlib
import hashlib
import importlib
import inspect
import os
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from autograd_magic.sandbox.patching import Function, Patch
from autograd_magic.sandbox.trackers.tracker import Tracker

_FLUENT = "mlflow.tracking.fluent"
_TRACKING = "mlflow.tracking._tracking_service"
_REGISTRY = "mlflow.tracking._model_registry"
_OPEN = "_get_store_with_resolved_uri"
_ALLOW_FOLDERS = "MLFLOW_ALLOW_FILE_STORE"
# The variables in which MLflow holds what is current, and the functions that change them.
_CURRENT = {
    f"{_TRACKING}.utils": ("_tracking_uri", "set_tracking_uri"),
    f"{_REGISTRY}.utils": ("_registry_uri", "set_registry_uri"),
    _FLUENT: (
        "_active_experiment_id",
        "set_experiment start_run end_run _set_active_model* clear_active_model _create_logged_model",
    ),
}


class LocalMlflow(Tracker):
    def patches(self) -> list[Patch]:
        self._stores: dict[tuple[str, str], Any] = {}
        return [
            Patch(
                f"{_TRACKING}.registry", f"TrackingStoreRegistry.{_OPEN}", partial(self._store, "tracking")
            ),
            Patch(
                f"{_REGISTRY}.registry",
                f"ModelRegistryStoreRegistry.{_OPEN}",
                partial(self._store, "model_registry"),
            ),
            Patch(
                "mlflow.store.artifact.artifact_repository_registry",
                "ArtifactRepositoryRegistry.get_artifact_repository",
                _repository,
            ),
            Patch(f"{_TRACKING}.client", "TrackingServiceClient._get_artifact_repo", _uncached_repository),
            *(
                Patch(module, name, partial(self._change_current, module))
                for module, (_, names) in _CURRENT.items()
                for name in names.split()
            ),
            # It would go through a connection that is still open, or retry a refused one for minutes.
            Patch("mlflow.utils.rest_utils", "http_request", _refuse),
            Patch("mlflow.telemetry.utils", "is_telemetry_disabled", lambda original: True),
            # These ask other programs, and would keep the empty answers.
            Patch(
                "mlflow.tracking.context.registry", "resolve_tags", lambda _, tags=None, **k: dict(tags or {})
            ),
            Patch("mlflow.utils.environment", "infer_pip_requirements", _fallback),
            # For a warning, it reads the files of every installed package.
            *self.muting("mlflow.utils.requirements_utils", "warn_dependency_requirement_mismatches"),
            # These would go on after the trial.
            *self.muting("mlflow.store.artifact.artifact_repo", "ArtifactRepository._log_artifact_async"),
            *self.muting(
                "mlflow.system_metrics.system_metrics_monitor", "start finish", "SystemMetricsMonitor"
            ),
            *self.muting("mlflow", "autolog"),
            *self.muting("mlflow.pytorch", "autolog"),
        ]

    def _change_current(self, module: str, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        variables = vars(sys.modules[module])
        if id(variables) not in self._kept and module == _FLUENT:
            self._keep(variables.get("run_id_to_system_metrics_monitor", {}))
            for variable in list(variables.values()):
                if type(variable).__name__ == "ThreadLocalVariable":
                    self._at_end.callback(variable.set, value := variable.get())
                    if isinstance(value, list):
                        self._keep(value)
        self._keep_names(variables, _CURRENT[module][0])
        return original(*args, **kwargs)

    def _store(self, kind: str, original: Function, registry: object, uri: str, /, *args: Any) -> Any:
        self._note_use()
        if (kind, uri) not in self._stores:
            store = self._reopened(kind, uri, partial(inspect.unwrap(original), registry, uri, *args))
            self._stores[kind, uri] = store = store or _empty_store(kind, uri)
            self._at_end.callback(self._stores.pop, (kind, uri))
            if kind == "tracking":
                store.log_batch_async = partial(_log_at_once, store)
        return self._stores[kind, uri]

    def _reopened(self, kind: str, uri: str, build: Function) -> Any:
        """Not MLflow's cached store: its database connections are real, and ours must not be cached."""
        if _is_folder(uri):
            return build()
        # A new database would take seconds to lay out, in each trial.
        if not (uri.startswith("sqlite:///") and os.path.isfile(unquote(uri.removeprefix("sqlite:///")))):
            return None
        stores = importlib.import_module(f"mlflow.store.{kind}.sqlalchemy_store").SqlAlchemyStore
        if not hasattr(stores, "_engine_map"):
            return None
        with _set_aside(stores._engine_map):
            store = build()
        self._at_end.callback(store.engine.dispose)
        return store


@contextlib.contextmanager
def _set_aside(cache: dict[Any, Any]) -> Iterator[None]:
    saved = cache.copy()
    cache.clear()
    try:
        yield
    finally:
        cache.clear()
        cache.update(saved)


def _is_folder(uri: str) -> bool:
    scheme = urlsplit(uri).scheme
    return (scheme == "file" or len(scheme) <= 1) and not uri.startswith("databricks") and uri != "uc"


def _folder_for(uri: str) -> Path:
    """It never really exists. It has a fixed name so that a sandbox within a sandbox finds it."""
    digest = hashlib.sha256(uri.encode()).hexdigest()[:16]
    return Path(tempfile.gettempdir(), f"autograd-magic-mlflow-{digest}")


def _empty_store(kind: str, uri: str) -> Any:
    """It takes up any run or experiment that it is asked for by id, as one that an earlier cell began."""
    module = importlib.import_module(f"mlflow.store.{kind}.file_store")
    with contextlib.ExitStack() as stack:
        if older := os.environ.get(_ALLOW_FOLDERS):
            stack.callback(os.environ.update, {_ALLOW_FOLDERS: older})
        os.environ[_ALLOW_FOLDERS] = "true"
        stack.callback(os.environ.pop, _ALLOW_FOLDERS)
        store = module.FileStore(str(_folder_for(f"{kind} {uri}")))
    if kind == "tracking":
        store.get_experiment = partial(_experiment, store, store.get_experiment)
        store._find_run_root = partial(_run_root, store, store._find_run_root)
    return store


def _experiment(store: Any, get: Function, experiment_id: str | None) -> Any:
    if experiment_id and not store._has_experiment(experiment_id):
        store._create_experiment_with_id(f"experiment {experiment_id}", experiment_id, None, None)
    return get(experiment_id)


def _run_root(store: Any, find: Function, run_id: str, *args: Any, **kwargs: Any) -> Any:
    found = find(run_id, *args, **kwargs)
    if found[0] is not None:
        return found
    blank = store.create_run(sys.modules[_FLUENT]._active_experiment_id, "unknown", 0, [], None).info.run_id
    folder = Path(find(blank)[1])
    description = folder / store.META_DATA_FILE_NAME
    description.write_bytes(description.read_bytes().replace(blank.encode(), run_id.encode()))
    folder.rename(folder.with_name(run_id))
    return find(run_id, *args, **kwargs)


def _log_at_once(store: Any, /, *args: Any, **kwargs: Any) -> Any:
    store.log_batch(*args, **kwargs)
    return sys.modules["mlflow.utils.async_logging.run_operations"].RunOperations([])


def _repository(original: Function, registry: object, /, artifact_uri: str, *args: Any, **kwargs: Any) -> Any:
    """`runs:` and `models:` are looked up in a store, and then come here again."""
    is_local = _is_folder(artifact_uri) or artifact_uri.startswith(("runs:", "models:"))
    remote = urlsplit(artifact_uri)
    local = _folder_for(f"{remote.scheme} {remote.netloc}") / remote.path.lstrip("/")
    return original(registry, artifact_uri if is_local else local.as_uri(), *args, **kwargs)


def _uncached_repository(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    with _set_aside(sys.modules[f"{_TRACKING}.utils"]._artifact_repos_cache):
        return original(*args, **kwargs)


def _fallback(original: Function, /, *args: Any, **kwargs: Any) -> list[str]:
    return list(inspect.signature(original).bind(*args, **kwargs).arguments.get("fallback") or ())


def _refuse(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    raise ConnectionRefusedError("a dry run asks no MLflow server; --allow-side-effects lets it")
