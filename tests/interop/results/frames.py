"""Reads what `export` and `compare` printed, and compares it with what the programs did."""

import re
from pathlib import Path

import pandas

for values in (pandas.read_csv("values.csv"), pandas.read_json("values.jsonl", lines=True)):
    assert list(values.columns) == ["run", "attempt", "name", "step", "time", "value"]
    assert values.value.dtype == "float64" and values.step.dtype == "int64"
    assert pandas.to_datetime(values.time).notna().all()
    for run in ("fast", "slow", "broken"):
        printed = re.findall(r"(\w+)=(\S+)", Path(f"{run}.out").read_text())
        own = values[values.run == f"runs/{run}"]
        assert list(zip(own.name, own.value)) == [(name, float(value)) for name, value in printed], run

runs = pandas.read_csv("runs.csv")
assert list(runs[runs.best].lr) == [0.1]
assert list(runs.best_loss) == [0.0004, 0.001, 0.00001]
