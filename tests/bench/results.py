"""`compare` and `export` on many runs and on long ones."""

import shutil
import subprocess
from functools import partial
from pathlib import Path

from measure import TRIALTAP, medians, peak_mebibytes, row, seconds, sized


def train(directory: Path, rate: int, values: int) -> None:
    """A real run that prints so many noisy losses of 17 digits, each with its step."""
    program = f'BEGIN {{ srand({rate}); for (s = 1; s <= {values}; s++) printf "step %d loss=%.17g\\n", s, rand() }}'
    flags = ["--dir", str(directory), "--metrics", "loss", "--param", f"lr=0.{rate}", "--param", "seed=1"]
    subprocess.run([TRIALTAP, "run", *flags, "--", "awk", program], stdout=subprocess.DEVNULL, check=True)
    # Neither command reads this copy of the values, which takes five times the record's room.
    (directory / "1/log.jsonl").unlink()


def count_lines(command: list[str]) -> int:
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        return int(subprocess.check_output(["wc", "-l"], stdin=process.stdout))


def run(work: Path) -> None:
    runs = work / "runs"
    for rate in range(sized(1000, 10)):
        train(runs / f"many/run-{rate}", rate, 100)
    (taken,) = medians(5, partial(seconds, [TRIALTAP, "compare", str(runs / "many")]))
    row("`compare` of 1,000 runs", f"{taken:.3f} s", "under 1 s", taken < 1)

    values = sized(10_000_000, 10_000)
    train(runs / "long", 1, values)
    export = [TRIALTAP, "export", str(runs / "long")]
    if count_lines(export) != values + 1:
        raise AssertionError("the export lacks values")
    memory = peak_mebibytes(export)
    row("`export` of 10 million values", f"{seconds(export):.1f} s; {memory:.1f} MiB", "under 20 MiB", memory < 20)

    for rate in range(sized(50, 3)):
        train(runs / f"page/run-{rate}", rate, sized(100_000, 1000))
    compare = [TRIALTAP, "compare", str(runs / "page"), "-o", "html"]
    megabytes = len(subprocess.check_output(compare)) / 1e6
    result = f"{megabytes:.2f} MB; {seconds(compare):.1f} s; {peak_mebibytes(compare):.0f} MiB"
    row("The page for 50 runs of 100,000 values", result, "under 3 MB", megabytes < 3)
    shutil.rmtree(runs)
