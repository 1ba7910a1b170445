"""Prints the Experiment that the SDK's `tune()` generates, as JSON.

usage: tune.py NAME IMAGE
"""

import json
import sys

from kubeflow import katib
from kubernetes.client import Configuration


def objective(parameters):
    rate = float(parameters["rate"])
    print("quotes ' and \" and * stay as they are")
    for epoch in range(1, 4):
        print(f"epoch {epoch}: loss={rate / epoch:.4f}")


class Printer(katib.KatibClient):
    def create_experiment(self, experiment, namespace=None):
        print(json.dumps(self.api_client.sanitize_for_serialization(experiment)))


Printer(client_configuration=Configuration()).tune(
    name=sys.argv[1],
    base_image=sys.argv[2],
    objective=objective,
    parameters={"rate": katib.search.double(min=0.1, max=0.9)},
    objective_metric_name="loss",
    objective_type="minimize",
)
