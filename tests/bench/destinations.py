"""The MLflow sink beside MLflow's own `log_metric`, to one real server."""

import json
import os
import subprocess
import sys
import time
import urllib.request
from pathlib import Path
from typing import Any

from measure import ROOT, await_true, background, medians, resident_peak_mebibytes, row, sized
from runtime import SPEC, collected

# The Python that has tests/requirements.txt installed.
PYTHON = os.environ.get("TEST_PYTHON", sys.executable)
# Prints how many values a second it has logged, not counting its start.
LOG_METRIC = """
import sys, time, mlflow
mlflow.set_tracking_uri(sys.argv[1])
with mlflow.start_run():
    start, count = time.perf_counter(), int(sys.argv[2])
    for step in range(count):
        mlflow.log_metric("loss", step / 7, step=step)
    print(count / (time.perf_counter() - start), file=open(sys.argv[3], "w"))
"""


def call(url: str, path: str) -> Any:
    with urllib.request.urlopen(f"{url}/api/2.0/mlflow/{path}") as answer:
        return json.load(answer)


def sink_state(directory: Path) -> Any:
    cursor = directory / "1/cursor.mlflow"
    return json.loads(cursor.read_text()) if cursor.exists() else {"position": 0}


def measure(work: Path, url: str) -> None:
    spec = SPEC | {"mlflow": {"url": url}}
    in_pod = ["--termination-log", str(work / "message")]
    count, memory = sized(50_000, 2000), []

    def through_trialtap() -> float:
        program = f'BEGIN {{ for (step = 0; step < {count}; step++) print "step=" step " loss=" step / 7 }}'
        with collected(work, spec, in_pod) as (directory, launch, collector):
            start = time.perf_counter()
            with background([*launch, "awk", program]):
                await_true("the end of the upload", (directory / "1/done").exists, 600)
            taken = time.perf_counter() - start
            memory.append(resident_peak_mebibytes(collector))
            upload, _ = sink_state(directory)["state"]
            run_id = upload["run_id"]
        if len(call(url, f"metrics/get-history?run_id={run_id}&metric_key=loss")["metrics"]) != count:
            raise AssertionError("MLflow lacks values")
        return count / taken

    def through_log_metric() -> float:
        words = [PYTHON, "-c", LOG_METRIC, url, str(sized(1000, 20)), str(work / "rate")]
        subprocess.run(words, check=True, capture_output=True, env=os.environ | {"MLFLOW_DISABLE_TELEMETRY": "true"})
        return float((work / "rate").read_text())

    ours, theirs = medians(3, through_trialtap, through_log_metric)
    result = f"{ours:,.0f}; `log_metric` {theirs:.0f}; {ours / theirs:.0f} times"
    row("Values a second to MLflow", result, "at least 30 times", ours >= 30 * theirs)
    row("The collector meanwhile", f"{max(memory):.1f} MiB", "under 24 MiB", max(memory) < 24)

    def delay() -> float:
        with collected(work, spec, in_pod) as (directory, launch, _):
            script = 'echo loss=1; until [ -e "$0/go" ]; do sleep 0.01; done; echo loss=2; exec sleep 600'
            with background([*launch, "sh", "-c", script, str(directory)]):
                await_true("the first value", lambda: sink_state(directory)["position"] == 1)
                # An idle collector looks for output least often.
                time.sleep(sized(4, 0))
                start = time.perf_counter()
                (directory / "go").touch()
                await_true("the second value", lambda: sink_state(directory)["position"] == 2)
                return time.perf_counter() - start

    longest = max(delay() for _ in range(sized(5, 1)))
    row("From printing a value to MLflow's answer", f"at most {longest:.2f} s", "within 3 s", longest <= 3)


def run(work: Path) -> None:
    command = [PYTHON, str(ROOT / "tests/destinations/mlflow_server.py"), "127.0.0.1"]
    # The server ends when its input does.
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        if server.stdout is None or not (url := server.stdout.readline().strip()):
            raise RuntimeError("MLflow did not start")
        measure(work, url)
