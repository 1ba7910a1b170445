"""`scan` beside ripgrep."""

import json
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from measure import ROOT, TRIALTAP, medians, peak_mebibytes, row, seconds, sized

NAMES = ["accuracy", "loss"]
# With no list, scan also reads this name, which has no `=` for ripgrep to find.
SPACED_NAME = "cache hit ratio"


def make_log(work: Path, megabytes: int, every: int = 1000) -> Path:
    path = work / f"{megabytes}-{every}.log"
    if not path.exists():
        with path.open("wb") as log:
            command = [sys.executable, str(ROOT / "tests/bench/make-log"), str(megabytes), str(every)]
            subprocess.run(command, stdout=log, check=True)
    return path


def scan(log: Path, names: Sequence[str] = NAMES, filters: Sequence[str] = ()) -> list[str]:
    listed = ["--metrics", ",".join(names)] if names else []
    return [TRIALTAP, "scan", str(log), "-o", "jsonl", *listed, *(f"--filter={pattern}" for pattern in filters)]


def beside_ripgrep(log: Path, names: Sequence[str], work: str, factor: float) -> None:
    name = f"({'|'.join(names)})" if names else r"[\w-]+"
    command, ripgrep = scan(log, names), ["rg", "-o", rf"{name}\s*=\s*[-+0-9.eE]+", str(log)]
    rows = map(json.loads, subprocess.check_output(command).splitlines())
    read = [f"{found['name']}={found['value']}" for found in rows if found["name"] != SPACED_NAME]
    matched = subprocess.check_output(ripgrep, text=True).splitlines()
    # The chatter comes from a pool, and scan counts the same value at the same step once.
    if read != matched if names else set(read) != set(matched):
        raise AssertionError(f"scan and ripgrep found other values: {len(read)} and {len(matched)}")
    ours, theirs = medians(9, partial(seconds, command), partial(seconds, ripgrep))
    memory = peak_mebibytes(command)
    result = f"{ours:.3f} s; `rg -o` {theirs:.3f} s; {ours / theirs:.2f} times; {memory:.1f} MiB"
    row(work, result, f"at most {factor} times, 12 MiB", ours <= factor * theirs and memory <= 12)


def growth(work: str, usual: Sequence[str], tenfold: Sequence[str]) -> None:
    small, large = medians(5, partial(seconds, usual), partial(seconds, tenfold))
    memory = f"{peak_mebibytes(usual):.1f} and {peak_mebibytes(tenfold):.1f} MiB"
    row(
        work,
        f"{small:.3f} and {large:.3f} s; {large / small:.1f} times; {memory}",
        "about 10 times at most",
        large <= 11 * small,
    )


def run(work: Path) -> None:
    log, tenth = make_log(work, sized(400, 10)), make_log(work, sized(40, 1))
    beside_ripgrep(log, NAMES, "`scan -o jsonl`, `make-log 400`", 1.5)
    beside_ripgrep(make_log(work, sized(50, 1), 2), NAMES, "`scan -o jsonl`, `make-log 50 2`", 3)
    beside_ripgrep(make_log(work, sized(100, 1)), [], "`scan -o jsonl` with no list, `make-log 100`", 1.5)

    growth("`scan`, 40 and 400 MB", scan(tenth), scan(log))
    more = NAMES + [
        f"{part}_{kind}" for part in ("val", "test", "train") for kind in ("f1", "auc", "mae", "mse", "iou", "bleu")
    ]
    growth("`scan` of 40 MB, 2 and 20 names", scan(tenth), scan(tenth, more))
    filters = [rf"(\w+){separator}([\d.]+)" for separator in ["=", *(f" is{number} " for number in range(9))]]
    growth("`scan` of 40 MB, 1 and 10 filters", scan(tenth, NAMES, filters[:1]), scan(tenth, NAMES, filters))

    short, long = (peak_mebibytes(scan(make_log(work, size))) for size in (sized(20, 1), sized(2000, 10)))
    row(
        "`scan` memory, 20 MB and 2 GB",
        f"{short:.1f} and {long:.1f} MiB",
        "the same, at most 12 MiB",
        long <= min(12, short + 0.5),
    )
