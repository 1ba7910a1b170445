"""The processor time of a release build from nothing."""

import resource
import subprocess
import time
from pathlib import Path

from measure import QUICK, ROOT, row


def cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run(work: Path) -> None:
    subprocess.run(["cargo", "fetch", "--quiet", "--locked"], cwd=ROOT, check=True)
    command = ["cargo", "build", "--quiet", "--locked", "--release", "--target-dir", str(work / "target")]
    before, start = cpu_seconds_of_children(), time.perf_counter()
    subprocess.run(command + (["--package", "strsim"] if QUICK else []), cwd=ROOT, check=True)
    used, taken = cpu_seconds_of_children() - before, time.perf_counter() - start
    row("A cold release build", f"{used:.0f} CPU-seconds; {taken:.0f} s", "at most 844 CPU-seconds", used <= 844)
