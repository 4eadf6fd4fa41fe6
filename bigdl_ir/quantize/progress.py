"""Progress bars, which show only once a stage has taken a while."""

from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def progress(items: Iterable[T], stage: str) -> Iterable[T]:
    return tqdm(items, desc=f"int8: {stage}", delay=2, leave=False)
