"""The launcher and the collector beside tee and tini."""

import json
import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

from measure import (
    LAUNCHER,
    ROOT,
    TRIALTAP,
    await_true,
    background,
    cpu_seconds,
    medians,
    resident_peak_mebibytes,
    row,
    seconds,
    sized,
)
from reading import NAMES, make_log

EVENT_FILE = ROOT / "tests/fixtures/tensorboard/events.out.tfevents.1798178792.host"
SPEC = {"version": 2, "metrics": NAMES, "source": "stdout", "format": "auto", "wrapped": True, "summary_limit": 4096}


@contextmanager
def collected(work: Path, spec: object = SPEC, flags: Sequence[str] = ()) -> Iterator[tuple[Path, list[str], int]]:
    """A run directory, the words that launch a command into it, and its collector's process id."""
    directory = mkdtemp(dir=work)
    with background([TRIALTAP, "collect", "--dir", directory, "--spec", json.dumps(spec), *flags]) as collector:
        yield Path(directory), [LAUNCHER, "--dir", directory, "--"], collector.pid


def spooled_bytes(directory: Path) -> int:
    total = 0
    for segment in directory.glob("*/spool.*"):
        with suppress(FileNotFoundError):
            total += segment.stat().st_size
    return total


def throughput(work: Path) -> None:
    log = make_log(work, sized(1000, 10))
    spool_sizes, memory = [0], []

    def through_trialtap() -> float:
        with collected(work) as (directory, launch, collector):
            ended = threading.Event()

            def sample() -> None:
                while not ended.wait(0.05):
                    spool_sizes.append(spooled_bytes(directory))

            threading.Thread(target=sample).start()
            try:
                taken = seconds([*launch, "cat", str(log)])
            finally:
                ended.set()
            summary = json.loads((directory / "1/summary").read_text())
            if summary["findings"] or summary["metrics"]["accuracy"]["latest"] != "0.987654":
                raise AssertionError(f"not all was collected: {summary}")
            memory.append(resident_peak_mebibytes(collector))
            return taken

    def through_tee() -> float:
        taken = seconds(["sh", "-c", 'cat "$0" | tee "$1"', str(log), str(work / "copy")])
        (work / "copy").unlink()
        return taken

    ours, theirs = medians(5, through_trialtap, through_tee)
    result = f"{ours:.2f} s; `tee` {theirs:.2f} s; {theirs / ours:.2f} of its throughput"
    result += f"; spool at most {max(spool_sizes) / 2**20:.0f} MiB; collector {max(memory):.1f} MiB"
    row("1 GB through launcher and collector", result, "at least 0.7", theirs / ours >= 0.7)


def clock_printed(command: Sequence[str]) -> float:
    """Runs a command whose last line is the time, in nanoseconds."""
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        return int(subprocess.check_output(["tail", "-n1"], stdin=process.stdout)) / 1e9


def last_wait(work: Path) -> None:
    def local(*words: str) -> list[str]:
        return [TRIALTAP, "run", "--dir", mkdtemp(dir=work), "--metrics", "loss", "--", *words]

    (whole,) = medians(50, lambda: seconds(local("echo", "loss=1")))
    row("A whole `trialtap run -- echo loss=1`", f"{whole * 1000:.1f} ms", "at most 100 ms", whole <= 0.1)

    def after(log: Path) -> float:
        ended = clock_printed(local("sh", "-c", 'cat "$0"; date +%s%N', str(log)))
        return time.time() - ended

    short, long = medians(7, *(partial(after, make_log(work, size)) for size in (sized(20, 1), sized(200, 10))))
    result = f"{short * 1000:.0f} and {long * 1000:.0f} ms"
    row("End of training to stored result, 20 and 200 MB", result, "doesn't grow", long <= short + 0.025)


def start(work: Path) -> None:
    def until_command_runs(front: Sequence[str]) -> float:
        before = time.time()
        return int(subprocess.check_output([*front, "date", "+%s%N"])) / 1e9 - before

    with collected(work) as (_, launch, _):
        ours, theirs = medians(
            101, partial(until_command_runs, launch), partial(until_command_runs, ["tini-static", "-s", "--"])
        )
    result = f"{ours * 1000:.2f} ms; tini {theirs * 1000:.2f} ms"
    row("Launcher: until the command runs", result, "within 2 ms", ours - theirs <= 0.002)


def idle(work: Path) -> None:
    quiet = ["sh", "-c", "echo loss=1; exec sleep 600"]
    with collected(work) as (directory, launch, collector), background([*launch, *quiet]) as launcher:
        await_true("the summary", (directory / "1/summary").exists)
        time.sleep(sized(4, 0))
        period, before = sized(20, 1), cpu_seconds(launcher.pid) + cpu_seconds(collector)
        time.sleep(period)
        percent = (cpu_seconds(launcher.pid) + cpu_seconds(collector) - before) / period * 100
        size, resident = os.path.getsize(LAUNCHER) / 1e6, resident_peak_mebibytes(launcher.pid)
    row("Launcher: size", f"{size:.2f} MB on disk; {resident:.1f} MiB resident", "under 4 MiB resident", resident < 4)
    row("Idle launcher and collector", f"{percent:.3f}% of a core", "under 0.1%", percent < 0.1)


def sampling(work: Path) -> None:
    """Beside 8 silent ranks, whose stacks are read too, and with the calls of a stand-in for nvidia-smi."""
    tool = Path(mkdtemp(dir=work)) / "nvidia-smi"
    tool.write_text("#!/bin/sh\nfor n in 0 1 2 3 4 5 6 7; do echo $n, GPU-$n, 97, 61440, 81559, 612, 700, H100; done\n")
    tool.chmod(0o755)
    ranks = f"for n in 0 1 2 3 4 5 6 7; do RANK=$n {sys.executable} -c 'import time; time.sleep(600)' & done; wait"

    def with_tools(pid: int) -> float:
        fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
        return cpu_seconds(pid) + (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")

    def cost(program: Sequence[str], switch_off: str) -> tuple[float, float]:
        on, off = Path(mkdtemp(dir=work)), Path(mkdtemp(dir=work))
        front = ["env", f"PATH={tool.parent}:{os.environ['PATH']}", *program, "--dir"]
        with (
            background([*front, str(on), "--", "sh", "-c", ranks]) as sampled,
            background([*front, str(off), switch_off, "--", "sh", "-c", ranks]) as plain,
        ):
            await_true("the stacks", (on / "1/stacks").exists)
            period, before = sized(60, 1), with_tools(sampled.pid) - with_tools(plain.pid)
            time.sleep(period)
            extra = with_tools(sampled.pid) - with_tools(plain.pid) - before
            if len(json.loads((on / "1/usage").read_text())["total"]["gpus"]) != 8:
                raise AssertionError("the GPUs were not sampled")
            return extra / period * 100, resident_peak_mebibytes(sampled.pid)

    (alone, peak), (local, _) = cost([LAUNCHER], "--no-usage"), cost([TRIALTAP, "run"], "--usage=false")
    result = f"{alone:.3f}% of a core in the launcher, which peaks at {peak:.1f} MiB; {local:.3f}% in `trialtap run`"
    row("Sampling 8 silent ranks and 8 GPUs", result, "under 0.2%", max(alone, local) < 0.2)


def many_names(work: Path) -> None:
    line = " ".join(f"m{number}=0.$RANDOM" for number in range(256))
    steady = ["bash", "-c", f"while :; do echo {line}; sleep 0.1; done"]

    def percent_of_core(*flags: str) -> float:
        spec = SPEC | {"metrics": []}
        with collected(work, spec, flags) as (_, launch, collector), background([*launch, *steady]):
            time.sleep(sized(5, 0))
            period, before = sized(10, 1), cpu_seconds(collector)
            time.sleep(period)
            return (cpu_seconds(collector) - before) / period * 100

    in_pod, bare = percent_of_core("--termination-log", str(work / "message")), percent_of_core()
    result = f"{in_pod:.1f}% of a core; {bare:.1f}% with no termination message"
    row("The collector, 256 names at 10 lines a second", result, "the message costs under 0.5%", in_pod - bare < 0.5)


def event_files(work: Path) -> None:
    def collect(count: int) -> float:
        source = Path(mkdtemp(dir=work))
        (source / "written").mkdir()
        for number in range(count):
            shutil.copy(EVENT_FILE, source / f"written/events.out.tfevents.{number}")
        spec = SPEC | {"source": {"directory": f"{source}/events/"}, "format": "tensorboard"}
        with collected(work, spec) as (directory, launch, collector):
            script = 'until [ -e "$1/1/state" ]; do sleep 0.01; done; mv "$0/written" "$0/events"; sleep 3'
            command = ["sh", "-c", script, str(source), str(directory)]
            seconds([*launch[:-1], "--event-dir", f"{source}/events/", "--", *command])
            if json.loads((directory / "1/summary").read_text())["metrics"]["loss"]["count"] != 3 * count:
                raise AssertionError("not all event files were read")
            return cpu_seconds(collector)

    few, many = medians(3, partial(collect, sized(400, 4)), partial(collect, sized(4000, 40)))
    result = f"{few:.3f} and {many:.3f} CPU-seconds; {many / few:.1f} times"
    row("Collecting 400 and 4,000 event files", result, "about 10 times at most", many <= 11 * few)


def run(work: Path) -> None:
    for part in throughput, last_wait, start, idle, sampling, many_names, event_files:
        part(work)
