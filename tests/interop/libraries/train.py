"""Trains or reports with a real library, and saves the numbers that the library itself returned.

usage: train.py LIBRARY RETURNED.json ARGUMENT
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

Series = dict[str, list[float]]

random = np.random.default_rng(7)
features = random.normal(size=(400, 4))
labels = (features[:, 0] + random.normal(size=400) > 0).astype(int)


def progress_bar(columns: str) -> Series:
    from tqdm import tqdm

    losses = [0.912, 0.456, 1.23e-05]
    with tqdm(total=3, desc="loss", ncols=int(columns), mininterval=0) as bar:
        for loss in losses:
            bar.set_postfix(loss=loss, refresh=False)
            bar.update()
        bar.set_postfix(refresh=False)
    return {"loss": losses}


def boost_with_xgboost(rounds: str) -> Series:
    import xgboost

    train, valid = xgboost.DMatrix(features[:300], labels[:300]), xgboost.DMatrix(features[300:], labels[300:])
    settings = {"objective": "binary:logistic", "eval_metric": ["logloss", "error@0.7"], "nthread": 1}
    history: dict[str, Series] = {}
    xgboost.train(settings, train, int(rounds), evals=[(train, "train"), (valid, "eval")], evals_result=history)
    return {f"{part}-{name}": values for part, series in history.items() for name, values in series.items()}


def boost_with_lightgbm(rounds: str) -> Series:
    import lightgbm

    train, valid = lightgbm.Dataset(features[:300], labels[:300]), lightgbm.Dataset(features[300:], labels[300:])
    settings = {"objective": "binary", "metric": "auc", "num_threads": 1}
    history: dict[str, Series] = {}
    callbacks = [lightgbm.log_evaluation(), lightgbm.record_evaluation(history)]
    lightgbm.train(settings, train, int(rounds), valid_sets=[train, valid], callbacks=callbacks)
    return {f"{part}'s {name}": values for part, series in history.items() for name, values in series.items()}


def serve_gauges(port: str) -> Series:
    """Goes on to the next value only when the collector has logged the last, in the run directory beside the result."""
    from prometheus_client import Gauge, start_http_server

    gauge = Gauge("loss", "The loss", ["split", "note"])
    gauge.labels("train", "").set(7)
    validation = gauge.labels("val", 'a "}, b')
    start_http_server(int(port), addr="127.0.0.1")
    log, losses = Path(sys.argv[2]).parent / "run/1/log.jsonl", [0.5, 1e-05]
    # The gauge shows 0 for a scrape or more before it is set.
    time.sleep(1.5)
    for loss in losses:
        validation.set(loss)
        deadline = time.monotonic() + 30
        while f'"{loss}"' not in log.read_text() and time.monotonic() < deadline:
            time.sleep(0.05)
    return {'loss{split="val"}': losses}


LIBRARIES: dict[str, Callable[[str], Series]] = {
    "tqdm": progress_bar,
    "xgboost": boost_with_xgboost,
    "lightgbm": boost_with_lightgbm,
    "prometheus_client": serve_gauges,
}
Path(sys.argv[2]).write_text(json.dumps(LIBRARIES[sys.argv[1]](sys.argv[3])))
