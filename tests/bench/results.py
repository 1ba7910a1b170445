"""`compare` and `export` on many runs and on long ones."""

import json
import random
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


def wide_sweep(directory: Path, count: int) -> None:
    """Copies of a real run whose file has 200 settings. Each gets its own values for 20 of them."""
    directory.mkdir(parents=True)
    settings = {f"group{number % 9}.setting_{number}": f"value-{number}" for number in range(199)}
    (directory / "config.json").write_text(json.dumps({**settings, "seed": 0}))
    program = 'BEGIN { for (s = 1; s <= 100; s++) printf "step %d loss=%f val_loss=%f\\n", s, rand(), rand() }'
    flags = ["--dir", str(directory / "run-0"), "--config", str(directory / "config.json")]
    subprocess.run([TRIALTAP, "run", *flags, "--", "awk", program], stdout=subprocess.DEVNULL, check=True)
    summary = json.loads((directory / "run-0/1/summary").read_text())
    if len(summary["parameters"]) != 200:
        raise AssertionError("the run lacks parameters")
    for number in range(1, count):
        own = shutil.copytree(directory / "run-0", directory / f"run-{number}")
        chosen = random.Random(number // 4)
        summary["parameters"] |= {name: f"{chosen.random():.4f}" for name in list(settings)[:19]}
        summary["parameters"]["seed"] = str(number % 4)
        summary["metrics"]["val_loss"]["min"] = f"{random.Random(-number).random() / 100:f}"
        (own / "1/summary").write_text(json.dumps(summary))


def count_lines(command: list[str]) -> int:
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        return int(subprocess.check_output(["wc", "-l"], stdin=process.stdout))


def run(work: Path) -> None:
    runs = work / "runs"
    for rate in range(sized(1000, 10)):
        train(runs / f"many/run-{rate}", rate, 100)
    (taken,) = medians(5, partial(seconds, [TRIALTAP, "compare", str(runs / "many")]))
    row("`compare` of 1,000 runs", f"{taken:.3f} s", "under 1 s", taken < 1)

    wide_sweep(runs / "wide", sized(10_000, 10))
    for flags in [[], ["-o", "json"], ["--across", "seed"]]:
        (taken,) = medians(3, partial(seconds, [TRIALTAP, "compare", str(runs / "wide"), *flags]))
        title = f"`{' '.join(['compare', *flags])}` of 10,000 runs with 200 parameters"
        row(title, f"{taken:.2f} s", "under 2 s", taken < 2)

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
