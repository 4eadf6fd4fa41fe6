"""Text to token ids, in batches that hold little padding."""

from __future__ import annotations

import os
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from bigdl_ir.columns.batches import Batch, Faults, RowsPerPass
from bigdl_ir.columns.settings import positive, read_file
from bigdl_ir.columns.tokens import Tokenizer
from bigdl_ir.errors import InputError, located
from bigdl_ir.ir import Array, Dim, IRGraph
from bigdl_ir.ir.dims import symbols_of

DEFAULT_MAX_LENGTH = 512
#: What an input takes, and the words in its name that say so. The first match counts.
_ROLES = {"mask": "mask", "types": "type|segment", "positions": "position", "ids": ""}
#: Rows are sorted by length within windows of this many.
_WINDOW = 16_384
_BATCH_TOKENS = 8192
#: One more pass through the weights, with its Program, costs about as much as this many tokens.
_TOKENS_A_PASS = 48


class _Tokens(NamedTuple):
    row: int
    ids: Array
    types: Array


class Text:
    """Tokenise strings, or pairs of them, and cut each row to `max_length` tokens.

    `tokenizer`: a tokenizer.json, its folder, or a tokenizer of the `tokenizers` or `transformers`
    library. `inputs` says what each input of the model takes ("ids", "mask", "types" or
    "positions"), where their names do not. See docs/columns.md.
    """

    def __init__(
        self, tokenizer: Any, max_length: int | None = None, *, inputs: Sequence[str] | None = None
    ) -> None:
        self.max_length = None if max_length is None else positive("max_length", max_length)
        self.inputs = None if inputs is None else tuple(inputs)
        self._definition = _definition_of(tokenizer)
        self._tokenizer = Tokenizer(self._definition)

    def __repr__(self) -> str:
        return f"Text({self._tokenizer.size} tokens, max_length={self.max_length})"

    def settings(self) -> dict[str, Any]:
        return {"tokenizer": self._definition, "max_length": self.max_length, "inputs": self.inputs}

    @classmethod
    def restore(cls, settings: Mapping[str, Any]) -> Self:
        return cls(**{**settings, "tokenizer": bytes(memoryview(settings["tokenizer"]))})

    def attach(self, graph: IRGraph) -> IRGraph:
        """The graph with one length for all of its inputs."""
        self.roles(graph)
        lengths = [port.shape[1] for port in graph.inputs]
        length = min(lengths, key=lambda size: isinstance(size, Dim))
        graph = graph.specialized(dict.fromkeys(symbols_of(lengths), length))
        limit = self._limit(graph)
        if limit <= self._tokenizer.special[0]:
            raise InputError(f"max_length={limit} leaves no room beside the special tokens")
        if isinstance(length, int) and limit > length:
            raise InputError(f"max_length={limit}, but the model takes {length} tokens")
        with located(f"the model cannot take max_length={limit}"):
            graph.specialized(dict.fromkeys(symbols_of([length]), limit))
        return graph

    def roles(self, graph: IRGraph) -> Sequence[str]:
        """What each input of the graph takes."""
        roles = self.inputs or [
            next(role for role, words in _ROLES.items() if re.search(words, port.name.lower()))
            for port in graph.inputs
        ]
        if any(port.type.rank != 2 for port in graph.inputs):
            raise InputError(f"Text needs inputs of shape [batch, tokens], got {graph.inputs}")
        if "ids" not in roles or not len(roles) == len(_ROLES.keys() & roles) == len(graph.inputs):
            raise InputError(
                f"Text cannot tell what each of {list(graph.inputs)} takes; "
                f"give it inputs=, with one of {list(_ROLES)} for each"
            )
        return roles

    def columns(self, given: Sequence[Sequence[Any]]) -> Sequence[Sequence[Any]]:
        """One list of strings, or two for pairs, which may also come as one list of pairs."""
        if len(given) not in (1, 2) or len(given[0]) != len(given[-1]):
            raise InputError("Text takes a list of strings, or two lists of one length for pairs")
        pairs = all(isinstance(row, tuple | list) and len(row) == 2 for row in given[0])
        return (
            list(zip(*given[0], strict=True)) if pairs and len(given) == 1 and given[0] else given
        )

    def batches(
        self,
        graph: IRGraph,
        columns: Sequence[Iterable[Any]],
        faults: Faults,
        rows_per_pass: RowsPerPass,
    ) -> Iterator[Batch]:
        roles, limit, size = self.roles(graph), self._limit(graph), graph.inputs[0].shape[1]
        pads = "mask" in roles and _can_trim(graph)
        tokenized = self._tokenized(columns, limit, faults)
        while window := sorted(islice(tokenized, _WINDOW), key=lambda tokens: len(tokens.ids)):
            lengths = [len(tokens.ids) for tokens in window]
            if pads or isinstance(size, int):
                lengths = [
                    size if isinstance(size, int) else min(limit, _rounded_up(n)) for n in lengths
                ]
            while window:
                step = rows_per_pass(dict.fromkeys(symbols_of([size]), lengths[-1]))
                count = _group_size(lengths, step, pads)
                yield self._batch(graph, roles, window[-count:], lengths[-1])
                del window[-count:], lengths[-count:]

    def _limit(self, graph: IRGraph) -> int:
        size = graph.inputs[0].shape[1]
        return self.max_length or (size if isinstance(size, int) else DEFAULT_MAX_LENGTH)

    def _tokenized(
        self, columns: Sequence[Iterable[Any]], limit: int, faults: Faults
    ) -> Iterator[_Tokens]:
        for row, texts in enumerate(zip(*columns, strict=True)):
            try:
                ids, types = self._tokenizer.encode(texts, limit)
                yield _Tokens(row, np.array(ids, np.int32), np.array(types, np.int8))
            except InputError as error:
                faults[row] = str(error)

    def _batch(
        self, graph: IRGraph, roles: Sequence[str], group: Sequence[_Tokens], length: int
    ) -> Batch:
        lengths = np.array([len(tokens.ids) for tokens in group])
        mask = np.arange(length) < lengths[:, None]
        ids, types = np.full(mask.shape, self._tokenizer.pad_id), np.zeros(mask.shape, int)
        ids[mask] = np.concatenate([tokens.ids for tokens in group])
        types[mask] = np.concatenate([tokens.types for tokens in group])
        arrays = {"ids": ids, "mask": mask, "types": types, "positions": np.indices(mask.shape)[1]}
        inputs = [arrays[r].astype(p.dtype) for r, p in zip(roles, graph.inputs, strict=True)]
        return Batch(np.array([tokens.row for tokens in group]), inputs, lengths)


def _rounded_up(length: int) -> int:
    """The engine makes a Program for each length, so there are few."""
    step = 4 if length <= 64 else 8 if length <= 256 else 1 << (length - 1).bit_length() - 5
    return -(-length // step) * step


def _group_size(lengths: Sequence[int], step: int, pads: bool) -> int:
    """How many of the last rows run together, given their ascending padded lengths.

    Those of the longest length do. Shorter ones join if for little padding they complete a
    micro-batch of `step` rows, or half of one, and so on: the engine runs powers of two.
    """
    longest = lengths[-1]
    count = min(
        len(lengths) - bisect_left(lengths, longest), step * -(-_BATCH_TOKENS // (step * longest))
    )
    while pads and count % step:
        filled = count + -count % step
        if filled <= len(lengths) and filled * longest - sum(lengths[-filled:]) <= _TOKENS_A_PASS:
            return filled
        step = max(1, step // 2)
    return count


def _can_trim(graph: IRGraph) -> bool:
    """Whether each output axis that grows with the text has one place for each token."""
    sizes = {size for port in graph.outputs for size in port.shape[1:] if isinstance(size, Dim)}
    return sizes <= {graph.inputs[0].shape[1]}


def _definition_of(tokenizer: Any) -> bytes:
    if isinstance(tokenizer, str | os.PathLike):
        path = Path(tokenizer)
        return read_file(path / "tokenizer.json" if path.is_dir() else path)
    if isinstance(tokenizer, bytes):
        return tokenizer
    native = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if not hasattr(native, "to_str"):
        raise InputError(
            f"expected a tokenizer.json or a Tokenizer, got {type(tokenizer).__name__}"
        )
    return str(native.to_str()).encode()
