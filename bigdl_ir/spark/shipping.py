"""Sends a model to the executors: as a file, named by its content, once a session."""

import functools
import tempfile
import threading
import weakref
from pathlib import Path

from pyspark.sql import SparkSession

from bigdl_ir.model import Model

_lock = threading.Lock()
_files: weakref.WeakKeyDictionary[Model, Path] = weakref.WeakKeyDictionary()
_sent: weakref.WeakKeyDictionary[object, set[str]] = weakref.WeakKeyDictionary()


def is_connect(session: SparkSession) -> bool:
    return type(session).__module__.startswith("pyspark.sql.connect")


def ship(session: SparkSession, model: Model) -> str:
    """The name under which `SparkFiles.get` finds the model's file."""
    return add_file(session, model_file(model))


def model_file(model: Model) -> Path:
    """The model as a .bir. It lasts as long as this process, for executors that start late."""
    with _lock:
        if model not in _files:
            draft = Path(_folder().name, "draft.bir")
            _files[model] = draft.replace(draft.with_name(f"bigdl_ir-{model.save(draft)[:32]}.bir"))
        return _files[model]


def add_file(session: SparkSession, path: Path) -> str:
    """Spark refuses, for good, a second file of one name: `path` must be named by its content."""
    connect = is_connect(session)
    with _lock:
        sent = _sent.setdefault(session if connect else session.sparkContext, set())
        if path.name not in sent:
            if connect:
                session.addArtifacts(str(path), file=True)
            else:
                session.sparkContext.addFile(path.as_uri())
            sent.add(path.name)
    return path.name


@functools.cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="bigdl_ir-")
