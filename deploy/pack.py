"""Pack this environment's bigdl_ir for `spark-submit --archives`.

The archive holds bigdl_ir, the packages that it needs, oneDNN and libgomp, at the versions that
the driver has. It holds no interpreter and no PySpark: the cluster has those.
"""

import argparse
import ctypes
import io
import os
import re
import shlex
import sys
import tarfile
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path

from tqdm import tqdm

import bigdl_ir
from bigdl_ir.files import replacing

PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"
SITE = f"lib/{PYTHON}/site-packages"
SUPPLIED_BY_SPARK = {"pyspark", "py4j"}
#: The oneDNN package holds the same library under three names.
SPARE_COPIES = re.compile(r"lib/libdnnl\.so(\.3\.\d+)?")

LAUNCHER = """\
#!/bin/sh
site="$(cd "$(dirname "$0")/.." && pwd -P)/{site}"
export PYTHONPATH="$site${{PYTHONPATH:+:$PYTHONPATH}}"
exec {python} "$@"
"""


def with_requirements(names: Iterable[str]) -> list[metadata.Distribution]:
    """These packages, and the installed ones that they need."""
    queue = [metadata.distribution(name) for name in names]
    found: dict[str, metadata.Distribution] = {}
    while queue:
        package = queue.pop()
        if package.name in found or package.name in SUPPLIED_BY_SPARK:
            continue
        found[package.name] = package
        for requirement in package.requires or []:
            if not re.search(r"\bextra\s*==", requirement):
                queue += metadata.distributions(name=re.split(r"[^\w.-]", requirement)[0])
    return list(found.values())


def members(packages: Iterable[metadata.Distribution]) -> Iterator[tuple[str, Path]]:
    """Each file by its name in the archive, which is laid out like an environment."""
    for package in packages:
        for file in package.files or []:
            yield os.path.normpath(f"{SITE}/{file}"), Path(file.locate())
    for folder in map(Path, bigdl_ir.__path__):  # An editable install does not list its sources.
        for path in folder.rglob("*"):
            yield f"{SITE}/bigdl_ir/{path.relative_to(folder)}", path
    yield "lib/libgomp.so.1", libgomp()


def libgomp() -> Path:
    ctypes.CDLL("libgomp.so.1")
    mapped = [
        line.split(maxsplit=5)[-1]
        for line in Path("/proc/self/maps").read_text().split("\n")
        if line
    ]
    return next(Path(path) for path in mapped if "/libgomp.so.1" in path)


def is_needed(name: str, path: Path) -> bool:
    return (
        not name.startswith(("bin/", "..")) and not SPARE_COPIES.fullmatch(name) and path.is_file()
    )


def pack(output: Path, names: Iterable[str], python: str) -> None:
    files = {n: path for n, path in members(with_requirements(names)) if is_needed(n, path)}
    script = LAUNCHER.format(site=SITE, python=shlex.quote(python)).encode()
    launcher = tarfile.TarInfo("bin/python")
    launcher.mode, launcher.size = 0o755, len(script)
    with (
        replacing(output) as draft,
        tarfile.open(draft, "w:gz", compresslevel=1, dereference=True) as archive,
    ):
        archive.addfile(launcher, io.BytesIO(script))
        for name, path in tqdm(files.items(), "packing", unit=" files", disable=None):
            archive.add(path, name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the archive to write, ending in .tar.gz")
    parser.add_argument(
        "--with",
        dest="packages",
        action="append",
        default=[],
        metavar="PACKAGE",
        help="another installed package that the executors need; may be repeated",
    )
    parser.add_argument(
        "--python", default=PYTHON, help="the executors' interpreter (default: %(default)s)"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace an existing archive")
    args = parser.parse_args()
    if not args.output.name.endswith(".tar.gz"):
        parser.error("Spark tells an archive by its name: end it in .tar.gz")
    if args.output.exists() and not args.overwrite:
        parser.error(f"{args.output} exists; give --overwrite to replace it")
    text = [package.name for package in metadata.distributions(name="tokenizers")]
    try:
        pack(args.output, ["bigdl_ir", *text, *args.packages], args.python)
    except (metadata.PackageNotFoundError, OSError) as error:
        sys.exit(f"pack.py: {error}")
    print(
        f"Wrote {args.output} ({args.output.stat().st_size / 1e6:.0f} MB). Give spark-submit:\n"
        f"  --archives {shlex.quote(f'{args.output}#environment')}"
        " --conf spark.pyspark.python=./environment/bin/python"
        f" --conf spark.pyspark.driver.python={shlex.quote(sys.executable)}"
    )


if __name__ == "__main__":
    main()
