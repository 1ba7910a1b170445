"""Timing, memory and the table of results."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = Path(os.environ.get("PROGRAMS", ROOT / "target/static"))
TRIALTAP = str(PROGRAMS / "trialtap")
LAUNCHER = str(PROGRAMS / "trialtap-launch")
# Small inputs and few repeats: shows that the benchmark runs, and its figures mean nothing.
QUICK = bool(os.environ.get("QUICK"))


def sized(full: int, quick: int) -> int:
    return quick if QUICK else full


def seconds(command: Sequence[str]) -> float:
    """Output goes to a pipe that is drained, since some programs skip work for /dev/null."""
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as reader:
        start = time.perf_counter()
        ended = subprocess.run(command, stdout=reader.stdin, stderr=subprocess.PIPE, text=True, check=False)
        taken = time.perf_counter() - start
    if ended.returncode:
        raise RuntimeError(f"{command} exited {ended.returncode}: {ended.stderr}")
    return taken


def peak_mebibytes(command: Sequence[str]) -> float:
    """By GNU time, since a child of this process would start out with Python's peak."""
    with tempfile.NamedTemporaryFile("r") as report:
        seconds(["time", "--format=%M", f"--output={report.name}", *command])
        return int(report.read()) / 1024


def medians(repeats: int, *measures: Callable[[], float]) -> list[float]:
    """Takes turns, so that a change in the machine's load meets all alike."""
    rounds = [[measure() for measure in measures] for _ in range(sized(repeats, 1))]
    return [statistics.median(samples) for samples in zip(*rounds)]


def resident_peak_mebibytes(pid: int) -> float:
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(fields["VmHWM"].split()[0]) / 1024


def cpu_seconds(pid: int) -> float:
    return sum(int(task.read_text().split()[0]) for task in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


@contextmanager
def background(command: Sequence[str], log: Path | None = None) -> Iterator["subprocess.Popen[bytes]"]:
    with open(log or os.devnull, "wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            yield process
        finally:
            process.terminate()


def await_true(what: str, test: Callable[[], object], limit: float = 60) -> None:
    deadline = time.monotonic() + limit
    while not test():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {limit} s for {what}")
        time.sleep(0.02)


def row(work: str, result: str, target: str = "", holds: bool | None = None) -> None:
    verdict = "" if holds is None or QUICK else "met" if holds else "MISSED"
    print(f"| {work} | {result} | {target} | {verdict} |", flush=True)
