"""What the commands print. Results go to standard output, and all else to standard error."""

import sys
from collections.abc import Mapping


def show(text: object) -> None:
    print(_printable(str(text)), flush=True)


def show_fields(fields: Mapping[str, object], indent: str = "") -> None:
    width = max(map(len, fields))
    for name, value in fields.items():
        show(f"{indent}{name:{width}}  {value}")


def note(text: str) -> None:
    print(_printable(text), file=sys.stderr)


def _printable(text: str) -> str:
    """A name from a file must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
