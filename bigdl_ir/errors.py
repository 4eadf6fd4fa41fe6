"""Every error that bigdl_ir raises on purpose."""

from collections.abc import Iterator
from contextlib import contextmanager


class BigDLError(Exception):
    """The base of all of them."""


class ModelFileError(BigDLError):
    """A file is missing, cut, damaged, foreign, or past a stated limit."""


class UnsupportedError(BigDLError):
    """The model is valid, but we cannot run it exactly."""


class GraphError(BigDLError):
    """Elements do not form a graph: a name is unknown, or is used twice."""


class ShapeError(BigDLError):
    """An operator cannot take the shapes or types that it was given."""


class InputError(BigDLError):
    """The rows or the options do not suit the model."""


class EngineError(BigDLError):
    """The native runtime is missing, or refused a Program."""


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put `place` in front of any BigDLError raised inside: rules state facts, loops say where."""
    try:
        yield
    except BigDLError as error:
        error.args = (f"{place}: {error}",)
        raise
