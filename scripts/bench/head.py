"""The head beside its peers and its floor, and at ten times the rows."""

import contextlib
import io
import os
import time
import warnings
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_info

from bench.contenders import HEADS, OURS, PEERS, Classifier
from bench.isolate import best_time, isolated, peak_megabytes, process
from markdown_table import table

PATIENCE = 1.0  # seconds; a slower peer's remaining chunks are extrapolated, as each costs the same
ROUNDS = 4
FIRST = 1000  # rows in every stream's first chunk, since pyoselm needs S of them


class Work(NamedTuple):
    rows: int
    chunk: int
    reads: bool = False
    hidden: int = 600
    classes: int = 10
    inputs: int = 512

    def __str__(self):
        sizes = f", M={self.inputs}, S={self.hidden}, {self.classes} classes" * (self[3:] != (600, 10, 512))
        return f"{self.rows:,} rows, D={self.chunk}{', reads' * self.reads}{sizes}"

    def floor(self, rates):
        """Projection, one triangle of H'H and H'T in float32, and a factor; with reads, a factor or a solve each."""
        size, each = self.hidden, min(self.hidden**3 / 3 / self.chunk, self.hidden**2) * self.reads
        products = self.rows * size * (2 * self.inputs + size + 2 * self.classes)
        return products / rates["float32"] + (self.rows * each + size**3 / 3) / rates["float64"]


TARGETS = [
    Work(50_000, 1000),
    Work(50_000, 1000, True),
    Work(50_000, 32),
    Work(50_000, 32, True),
    Work(10_000, 1, True),
    Work(10_000, 1000, False, 4000, 100),
]
OTHERS = [
    Work(100_000, 250, False, 150, 3, 20),
    Work(12_000, 100, True, 1500, 37, 768),
    Work(50_000, 1),
    Work(50_000, 2000, False, 3000, 50),
]


def rows_of(work, seed=0):
    random = np.random.default_rng(seed)
    y = np.arange(work.rows + 500) % work.classes
    x = random.standard_normal((len(y), work.inputs), np.float32)
    x += np.random.default_rng(0).standard_normal((work.classes, work.inputs), np.float32)[y] * (8 / work.inputs**0.5)
    return x, y


def stream(contender, work, x, t, patience):
    """Seconds for the whole stream, and scores for the 500 held-out rows."""
    start = time.perf_counter()
    contender.start()
    if contender.first_rows > FIRST:
        return np.inf, None
    contender.learn(x[:FIRST], t[:FIRST])
    begun, starts = time.perf_counter(), range(FIRST, work.rows, work.chunk)
    for done, row in enumerate(starts, 1):
        stop = min(row + work.chunk, work.rows)
        contender.learn(x[row:stop], t[row:stop])
        if work.reads and done < len(starts):
            contender.read(x[stop : stop + 1])
        if time.perf_counter() - begun > patience and done > 2:
            break
    skipped = (time.perf_counter() - begun) * (len(starts) / done - 1)
    if work.reads and skipped:
        contender.learn(x[:1], t[:1])
    scores = contender.read(x[work.rows :])
    scores = scores if isinstance(scores, np.ndarray) else scores.numpy(force=True)
    return time.perf_counter() - start + skipped, scores


@lru_cache(maxsize=1)
def entered(name, work, dtype, device):
    """A contender, its form of the data, and the held-out labels."""
    warnings.simplefilter("ignore")
    contender, (x, y) = (PEERS | OURS)[name](work, dtype, device), rows_of(work)
    contender.start()  # imports
    return contender, contender.prepare(x, np.eye(work.classes)[y] if contender.one_hot else y), y[work.rows :]


def contend(name, work, dtype, device):
    """The best of up to three streams, in seconds."""
    patience = np.inf if name in HEADS else PATIENCE
    with contextlib.redirect_stdout(io.StringIO()):
        contender, data, held_out = entered(name, work, dtype, device)
        if device == "cuda":  # loading its libraries would use up the patience
            stream(contender, work, *data, 0.05)
        runs, began = [], time.perf_counter()
        while len(runs) < 3 and time.perf_counter() - began < PATIENCE:
            runs.append(stream(contender, work, *data, patience))
    scores = runs[-1][1]
    # A stream that was cut short may stop near S rows, where a small ridge predicts badly.
    if scores is not None and np.mean(scores.argmax(1) == held_out) < 1.5 / work.classes:
        print(f"{name} in {dtype} does no better than chance on {work}.", flush=True)
    time.sleep(0.15)  # until this process's threads have stopped spinning
    return min(seconds for seconds, _ in runs)


def last_error(name, work, device):
    return contract_error(entered(name, work, "float64", device)[0].head, *rows_of(work), work.rows)


def race(calls, work, device):
    """Each library's best time. They take turns, since a machine's speed drifts; slow peers drop out."""
    best = dict.fromkeys(calls, np.inf)
    for turn in range(ROUNDS if device == "cpu" else 1):
        fastest = min((s for (name, dtype, _), s in best.items() if name in PEERS and dtype == "float64"), default=0)
        for (name, dtype, threads), call in calls.items():
            so_far = best[name, dtype, threads]
            if not turn or name in OURS or (dtype == "float64" and so_far < 1.6 * fastest):
                best[name, dtype, threads] = min(so_far, call(contend, name, work, dtype, device))
    return {key[:2]: min(s for other, s in best.items() if other[:2] == key[:2]) for key in best}


def contract_error(head, x, y, rows):
    """The head's largest relative difference from a batch ridge solve, on the held-out rows."""
    gram, cross = 0, 0
    for start in range(0, rows, 5000):
        block = slice(start, min(start + 5000, rows))
        a = np.pad(head.activations(x[block]).numpy(), ((0, 0), (1, 0)), constant_values=1)
        gram, cross = gram + a.T @ a, cross + a.T @ np.eye(y.max() + 1)[y[block]]
    beta = np.linalg.solve(gram + head.ridge_ * np.diag(np.arange(len(gram)) > 0), cross)
    expected = beta[0] + head.activations(x[rows:]).numpy() @ beta[1:]
    error = np.abs(head(x[rows:]).numpy() - expected).max() / np.abs(expected).max()
    if not error <= 1e-4:
        raise SystemExit(f"The head is off by {error:.1e}.")
    return error


def product_rates(device):
    """Floating-point operations a second in the fastest large matrix product of torch or NumPy."""
    import torch

    size, rates = (8192 if device == "cuda" else 1536), {}
    for name in ("float32", "float64"):
        a = torch.randn(size, size, dtype=getattr(torch, name), device=device)
        onednn = name == "float32" and device == "cpu" and torch.backends.mkldnn.is_available()
        forms = [a, a.to_mkldnn()] if onednn else [a]
        rates[name] = 2 * size**3 / min(best_time(lambda b=b: torch.nn.functional.linear(b, b), 8) for b in forms)
    if device == "cpu":
        a = a.numpy()
        rates["float64"] = max(rates["float64"], 2 * size**3 / best_time(lambda: a @ a, 30))
    return rates


def compare(device, works=(*TARGETS, *OTHERS)):
    rates = isolated(product_rates, device)
    print(f"\nProducts: {rates['float64'] / 1e9:,.0f} GFLOP/s in float64, {rates['float32'] / 1e9:,.0f} in float32.")
    print("NumPy's BLAS:", *{pool.get("architecture") or pool["internal_api"] for pool in threadpool_info()})

    ours = [name for name, kind in OURS.items() if device == "cpu" or not issubclass(kind, Classifier)]  # take arrays
    entries = [(name, "float64", None) for name in ours]
    for name in (peers := PEERS if device == "cpu" else ()):
        entries += [(name, "float64", threads) for threads in {1, os.cpu_count()}] + [(name, "float32", None)]
    own, rows = [], []
    with contextlib.ExitStack() as stack:
        calls = {entry: stack.enter_context(process(entry[2])) for entry in entries}
        for work in works:
            times = race(calls, work, device)
            error = max(calls[name, "float64", None](last_error, name, work, device) for name in HEADS.keys() & ours)
            seconds = times["elmhead", "float64"]
            ratios = [f"{times[name, 'float64'] / seconds:.2f}x" for name in ours[1:]]
            own.append([work, f"{seconds:.3f}", f"{work.floor(rates):.3f}", f"{error:.0e}", *ratios])
            if peers:
                cells = [" / ".join(f"{times[name, d]:.2f}" for d in ("float64", "float32")) for name in peers]
                lead = min(times[name, "float64"] for name in peers) / seconds
                rows.append([work, f"{seconds:.3f}", *(c.replace("inf / inf", "-") for c in cells), f"{lead:.1f}x"])
    if peers:
        table("Seconds beside the peers (float64 / float32)", ["workload", "elmhead", *PEERS, "lead in float64"], rows)
    table("Seconds, and times as multiples of them", ["workload", "elmhead", "floor", "error", *ours[1:]], own)


def long_stream(rows, hidden):
    """Seconds and added peak megabytes, with default settings, for rows that are made as they are needed."""
    from elmhead import OSELM

    x, y = rows_of(Work(10_000, 1000))
    OSELM(600).fit(x, y)  # loads the libraries' code
    before, start, head = peak_megabytes(), time.perf_counter(), OSELM(hidden)
    for row in range(0, rows, 1000):
        head.partial_fit(x[row % 10_000 :][:1000] + row * 1e-7, y[:1000])
    head.predict_proba(x[:10])
    return time.perf_counter() - start, peak_megabytes(), peak_megabytes() - before


def single_rows(rows):
    """Default settings, a read after every row, and then the contract."""
    from elmhead import OSELM

    x, y = rows_of(Work(rows, 1, inputs=16))
    head, start, peaks = OSELM(), time.perf_counter(), []
    for row in range(rows):
        head.partial_fit(x[row : row + 1], y[row : row + 1])(x[row + 1 : row + 2])
        if row + 1 in (rows // 10, rows):
            peaks.append(f"{peak_megabytes():,.0f}")
    return f"{time.perf_counter() - start:.0f}", *peaks, f"{contract_error(head, x, y, rows):.0e}"


def endurance(device):
    header = ["seconds", "peak MiB at 100,000", "at 1,000,000", "error"]
    table("A million single rows, each followed by a read", header, [isolated(single_rows, 1_000_000)])


def scaling(device):
    rows = []
    for count, hidden in ((50_000, 600), (500_000, 600), (10_000, 10_000)):
        seconds, peak, added = isolated(long_stream, count, hidden)
        matrices = f"{added * 2**20 / 8 / hidden**2:.2f}" if hidden > 5000 else ""
        rows.append([f"{count:,}", f"{hidden:,}", f"{seconds:.2f}", f"{peak:,.0f}", matrices])
    table("Growth, with default settings", ["rows", "S", "seconds", "peak MiB of the process", "S x S matrices"], rows)
