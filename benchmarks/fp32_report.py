"""The tables and the chart of docs/performance.md."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.peers import PEERS

US = "bigdl_ir"
DOCS = Path(__file__).parents[1] / "docs"
_COLOURS = {US: "#1f6feb", "ONNX Runtime": "#57606a", "OpenVINO": "#8c959f", "PyTorch": "#c6ccd2"}


def _rate(result: dict[str, Any], who: str) -> float:
    return float(result["rates"][who]["rows_per_second"])


def _lead(result: dict[str, Any], who: str = US) -> float:
    return _rate(result, who) / max(_rate(result, peer) for peer in PEERS)


def line(result: dict[str, Any]) -> list[str]:
    rates = [_rate(result, who) for who in (US, *PEERS)]
    if result["alone"]:
        times = (f"{1e3 / rate:.3g}" for rate in rates)
        return [result["title"], *times, f"**{1 / _lead(result):.2f}**"]
    best = max(PEERS, key=lambda peer: _rate(result, peer))
    peak = result["peak_gflops"] * 1e9 * result["threads"]
    return [
        result["title"],
        *(f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}" for rate in rates),
        f"**{_lead(result):.2f}x**",
        f"{rates[0] * result['flops'] / peak:.0%} of {peak / 1e9:.0f}" if result["flops"] else "",
        f"{result['error']:.0e}",
        result["rates"][best]["settings"],
    ]


def _table(results: Sequence[dict[str, Any]]) -> str:
    more = ["Lead", "Share of peak GFLOP/s", "Error", "Best peer's settings"]
    heading = ["Model", US, *PEERS, *(["Ours over the best"] if results[0]["alone"] else more)]
    rows = [heading, ["---"] * len(heading), *map(line, results)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def write(results: Sequence[dict[str, Any]]) -> None:
    groups = {
        "one-core": [r for r in results if r["threads"] == 1 and not r["alone"]],
        "two-threads": [r for r in results if r["threads"] == 2 and not r["alone"]],
        "one-row": [r for r in results if r["threads"] == 1 and r["alone"]],
    }
    page = DOCS / "performance.md"
    text = page.read_text()
    for name, group in groups.items():
        if group:
            marks = f"<!-- {name} -->", f"<!-- /{name} -->"
            text = re.sub(".*".join(marks), f"\n{_table(group)}\n".join(marks), text, flags=re.S)
    page.write_text(text)
    if groups["one-core"]:
        _chart(groups["one-core"])


def _chart(results: Sequence[dict[str, Any]]) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 0.62 * len(results) + 1), layout="constrained")
    axes = figure.subplots()
    for number, (who, colour) in enumerate(_COLOURS.items()):
        places = [row + 0.2 * number for row in range(len(results))]
        bars = axes.barh(places, [_lead(r, who) for r in results], 0.19, color=colour, label=who)
        if who == US:
            axes.bar_label(bars, fmt="%.2fx", padding=3)
    axes.set_yticks([row + 0.3 for row in range(len(results))], [r["title"] for r in results])
    axes.invert_yaxis()
    axes.axvline(1, color="black", linewidth=0.6)
    axes.set_xlabel("fp32 throughput on one core, over the fastest peer's")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": US}):
        figure.savefig(DOCS / "performance.svg", metadata={"Date": None, "Creator": None})
