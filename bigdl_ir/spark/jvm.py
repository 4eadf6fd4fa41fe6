"""Installs the JVM engine into a running session, and builds its expression. See docs/jvm.md."""

import functools
import tempfile
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F

from bigdl_ir.errors import UnsupportedError
from bigdl_ir.jvm import jars, programs
from bigdl_ir.model import Model
from bigdl_ir.spark.shipping import is_connect, model_file, ship
from bigdl_ir.tables import TableScorer, grouped

SQL_FUNCTION = "bigdl_score"
#: The operator stands on Spark's internals, so "auto" does not try it on a later release.
NEWEST_TESTED = (4, 3)

_lock = threading.Lock()
_bridges: weakref.WeakKeyDictionary[object, Any] = weakref.WeakKeyDictionary()
_suitable: weakref.WeakSet[Model] = weakref.WeakSet()


def scored(
    session: SparkSession, scorer: TableScorer, columns: Sequence[Column], required: bool
) -> Column:
    """struct<value, error> for each row, or an UnsupportedError that says why not in the JVM."""
    model = scorer.model
    if _release(session) > NEWEST_TESTED and not required:
        raise UnsupportedError(f"the JVM engine is untested on Spark {session.version}")
    if model not in _suitable:
        programs.lowered(model)
        _suitable.add(model)
    try:
        if is_connect(session):
            return _on_server(session, model, grouped(columns, scorer.counts))
        arguments = [column._jc for column in columns]
        file, counts = f"file:{model_file(model)}", list(scorer.counts)
        bridge, java_session = _bridge(session), session._jsparkSession
        return Column(bridge.score(java_session, file, model.threads or 0, counts, arguments))
    except (Py4JJavaError, PySparkException) as error:
        cause = error.java_exception.toString() if isinstance(error, Py4JJavaError) else error
        raise UnsupportedError(f"Spark refused it: {str(cause).splitlines()[0]}") from error


def install(session: SparkSession) -> None:
    """Give a running session the SQL function `bigdl_score`."""
    if is_connect(session):
        _check_server(session)
    else:
        _bridge(session).install(session._jsparkSession)


def _release(session: SparkSession) -> tuple[int, ...]:
    release = tuple(map(int, session.version.split(".")[:2]))
    if release[0] != 4:
        raise UnsupportedError(f"the JVM engine needs Spark 4, and this is {session.version}")
    return release


def _bridge(session: SparkSession) -> Any:
    """A PySpark.java. Executors are sent its small jar, and fetch the libraries when they score."""
    _release(session)
    with _lock:
        context: Any = session.sparkContext
        if context not in _bridges:
            loader = session._jsparkSession.sharedState().jarClassLoader()
            for jar in (jars.classes_jar(), _libraries()[0]):
                loader.addURL(context._jvm.java.net.URL(jar.as_uri()))
            _bridges[context] = loader.loadClass("bigdl.ir.PySpark").newInstance()
        return _bridges[context]


@functools.cache
def _libraries() -> tuple[Path, object]:
    """A jar of the native libraries, and the folder that lasts as long as it is referred to."""
    folder = tempfile.TemporaryDirectory(prefix="bigdl_ir-")
    jar = Path(folder.name, "libraries.jar")
    jars.add_libraries(jar)
    return jar, folder


def _check_server(session: SparkSession) -> None:
    if not session.catalog.functionExists(SQL_FUNCTION):
        raise UnsupportedError(
            "the Spark Connect server was not started with spark.sql.extensions=bigdl.ir.Extensions"
        )


def _on_server(session: SparkSession, model: Model, groups: list[list[Column]]) -> Column:
    _check_server(session)
    file = F.lit(ship(session, model))
    # A server of another release may refuse the file, which is best learnt now.
    trial = F.call_function(SQL_FUNCTION, file, *(F.lit(None) for _ in groups))
    session.range(0).select(trial).schema  # noqa: B018
    return F.call_function(SQL_FUNCTION, file, *(F.struct(*group) for group in groups))
