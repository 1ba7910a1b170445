"""The processor time of a release build from nothing, beside that of the last release."""

import os
import resource
import subprocess
from pathlib import Path

from measure import QUICK, ROOT, row


def cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cpu_seconds_to_build(source: Path, target: Path) -> float:
    subprocess.run(["cargo", "fetch", "--quiet", "--locked"], cwd=source, check=True)
    command = ["cargo", "build", "--quiet", "--locked", "--release", "--target-dir", str(target)]
    before = cpu_seconds_of_children()
    subprocess.run(command + (["--package", "strsim"] if QUICK else []), cwd=source, check=True)
    return cpu_seconds_of_children() - before


def run(work: Path) -> None:
    commit, released = "HEAD" if QUICK else os.environ["RELEASED"], work / "released"
    released.mkdir()
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=released, check=True)
    ours, theirs = cpu_seconds_to_build(ROOT, work / "target"), cpu_seconds_to_build(released, released / "target")
    result = f"{ours:.0f} CPU-seconds; {commit} {theirs:.0f}; {1 - ours / theirs:.0%} less"
    row("A cold release build", result, "a quarter less", ours <= 0.75 * theirs)
