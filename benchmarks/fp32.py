"""fp32 speed beside ONNX Runtime, OpenVINO and PyTorch. Writes docs/performance.md's tables."""

import argparse
import json
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from tokenizers import Tokenizer

import bigdl_ir as bi
from benchmarks import fp32_report, harness, models, peers
from bigdl_ir.ir import Array

TOLERANCE = 1e-4
MAX_TOKENS = 256
RESULTS = models.FOLDER.parent / "fp32.json"


@dataclass(frozen=True)
class Case:
    title: str
    model: str
    rows: int
    #: The batch sizes that the peers may choose from.
    batches: tuple[int, ...]
    #: For real text: whether the peers sort it by length.
    sort: bool | None = None
    #: Whether we too must take the rows one call at a time.
    alone: bool = False


THROUGHPUT = {
    "resnet18": Case("ResNet-18", "resnet18", 16, (1, 4, 16)),
    "resnet50": Case("ResNet-50", "resnet50", 16, (1, 4, 16)),
    "mobilenetv2": Case("MobileNetV2", "mobilenetv2", 32, (1, 4, 16)),
    "minilm": Case("MiniLM, 128 tokens", "minilm", 16, (1, 4, 16)),
    "sorted": Case("MiniLM, paragraphs, peers sorted", "minilm", 192, (1, 4, 16), sort=True),
    "padded": Case("MiniLM, paragraphs, peers padded", "minilm", 64, (32,), sort=False),
    "vit": Case("ViT-B/16", "vit", 4, (1, 4)),
    "mlp": Case("MLP 64-256-128-1", "mlp", 2**18, (256, 1024, 8192)),
}
CASES = THROUGHPUT | {
    f"{key}-alone": Case(f"{case.title}, one row", key, rows, (1,), alone=True)
    for key, rows in {
        "resnet18": 8,
        "resnet50": 4,
        "mobilenetv2": 16,
        "minilm": 8,
        "vit": 1,
        "mlp": 4096,
    }.items()
    if (case := THROUGHPUT[key])
}

Job = Callable[[], Array]


def split(inputs: Sequence[Array], size: int) -> list[list[Array]]:
    return [[x[at : at + size] for x in inputs] for at in range(0, len(inputs[0]), size)]


def on_batches(way: peers.Way, batches: Sequence[Sequence[Array]]) -> Array:
    return np.concatenate(way(batches))


def on_texts(
    way: peers.Way, tokenizer: Tokenizer, texts: list[str], size: int, sort: bool
) -> Array:
    """Tokenize, pad each batch to its longest, run, and take each text's mean vector."""
    ids = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]
    order = np.argsort([len(row) for row in ids]) if sort else np.arange(len(ids))
    batches = []
    for [rows] in split([order], size):
        padded = np.zeros((len(rows), max(len(ids[row]) for row in rows)), np.int64)
        for line, row in zip(padded, rows, strict=True):
            line[: len(ids[row])] = ids[row]
        batches.append([padded, (padded != 0).astype(np.int64), np.zeros_like(padded)])
    means = [
        (mask[:, None].astype(np.float32) @ y)[:, 0] / mask.sum(1, np.float32, keepdims=True)
        for y, (_, mask, _) in zip(way(batches), batches, strict=True)
    ]
    return np.concatenate(means)[np.argsort(order)]


def our_job(case: Case, threads: int) -> tuple[Job, float | None]:
    """With default settings. Also the work of one row, where all rows have the same."""
    path = models.onnx_file(case.model)
    if case.sort is not None:
        text = bi.Text(models.tokenizer_file(), max_length=MAX_TOKENS)
        model = bi.compile(path, threads=threads, preprocess=text, postprocess=bi.MeanPool())
        return partial(model.predict, models.paragraphs(case.rows)), None
    model, inputs = bi.compile(path, threads=threads), models.random_inputs(case.model, case.rows)
    flops = sum(step.flops for step in model.engine.profile([x[:1] for x in inputs], 0).steps)
    if case.alone:
        rows = split(inputs, 1)
        return lambda: np.concatenate([model.predict(*row) for row in rows]), flops
    return partial(model.predict, *inputs), flops


def peer_jobs(case: Case, peer: str, threads: int) -> Iterator[tuple[str, Job]]:
    if case.sort is not None:
        tokenizer, texts = (
            Tokenizer.from_file(str(models.tokenizer_file())),
            models.paragraphs(case.rows),
        )
        tokenizer.no_padding()
        tokenizer.enable_truncation(MAX_TOKENS)
        for label, way in peers.ways(peer, case.model, threads, None):
            on_texts(way, tokenizer, texts[:16], 8, sort=True)  # warm up
            for size in case.batches:
                job = partial(on_texts, way, tokenizer, texts, size, case.sort)
                yield f"batch {size}, {label}", job
        return
    for size in case.batches:
        batches = split(models.random_inputs(case.model, case.rows), size)
        for label, way in peers.ways(peer, case.model, threads, batches[0]):
            way(batches[:threads])  # warm up
            yield f"batch {size}, {label}", partial(on_batches, way, batches)


def finalists(jobs: Iterator[tuple[str, Job]], expected: Array) -> dict[str, Job]:
    """The fastest in a first trial, and the next if it is close. All must give our answer."""
    best: list[tuple[float, str, Job]] = []
    for label, job in jobs:
        start = time.perf_counter()
        answer = job()
        seconds = time.perf_counter() - start
        assert (error := harness.error(expected, answer)) < TOLERANCE, f"{label}: off by {error}"
        best = sorted([*best, (seconds, label, job)], key=lambda entry: entry[0])[:2]
    return {label: job for seconds, label, job in best if seconds < 1.1 * best[0][0]}


def measure(case: Case, threads: int, rounds: int) -> dict[str, Any]:
    ours, flops = our_job(case, threads)
    expected = ours()
    jobs = {(fp32_report.US, "default"): ours}
    for peer in peers.PEERS:
        best = finalists(peer_jobs(case, peer, threads), expected)
        jobs |= {(peer, label): job for label, job in best.items()}
    peaks: list[float] = []
    seconds = harness.interleaved(
        {**jobs, ("peak", ""): lambda: peaks.append(harness.peak_gflops())}, rounds, warm_up=False
    )
    rates = {}
    for who, label in sorted(jobs, key=seconds.__getitem__, reverse=True):
        rates[who] = {"rows_per_second": case.rows / seconds[who, label], "settings": label}
    reference = next(job for (who, _), job in jobs.items() if who == "ONNX Runtime")
    return {
        "title": case.title,
        "alone": case.alone,
        "threads": threads,
        "rates": rates,
        "flops": flops,
        "peak_gflops": float(np.median(peaks)),
        "error": harness.error(expected, reference()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"default: all of {', '.join(CASES)}")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    for threads in args.threads:
        for key in args.cases or CASES:
            if threads > 1 and (CASES[key].alone or key == "padded") and not args.cases:
                continue
            result = results[f"{key}/{threads}"] = measure(CASES[key], threads, args.rounds)
            print(" | ".join(fp32_report.line(result)), flush=True)
            RESULTS.write_text(json.dumps(results, indent=1))
    order = [f"{key}/{threads}" for threads in (1, 2) for key in CASES]
    fp32_report.write([results[key] for key in order if key in results])


if __name__ == "__main__":
    main()
