"""What trialtap adds to creating, starting and ending a pod, on the test cluster."""

import http.client
import json
import os
import random
import ssl
import statistics
import subprocess
import time
from datetime import datetime
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from measure import await_true, medians, resident_peak_mebibytes, row, sized

Json = dict[str, Any]
KATIB = "/apis/kubeflow.org/v1beta1/namespaces/trials"
LABEL = {"trialtap.dev/inject": "true"}
numbers = count()


class Api:
    """One kept-alive connection, so that the time measured is the API server's and not a client's start."""

    def __init__(self) -> None:
        pki = Path(os.environ["CLUSTER_DIR"]) / "pki"
        context = ssl.create_default_context(cafile=pki / "ca.crt")
        context.load_cert_chain(pki / "admin.crt", pki / "admin.key")
        self.connection = http.client.HTTPSConnection("127.0.0.1", 6443, context=context)

    def call(self, method: str, path: str, body: Json | None = None) -> bytes:
        self.connection.request(method, path, json.dumps(body) if body else None, {"Content-Type": "application/json"})
        response = self.connection.getresponse()
        answer = response.read()
        if response.status >= 300:
            raise RuntimeError(f"{method} {path}: {answer[:500]!r}")
        return answer

    def create(self, path: str, body: Json) -> Json:
        created: Json = json.loads(self.call("POST", path, body))
        return created

    def ended(self, pod_name: str) -> Json:
        kubectl("wait", f"pod/{pod_name}", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=300s")
        ended: Json = json.loads(self.call("GET", f"/api/v1/namespaces/default/pods/{pod_name}"))
        return ended

    def dry_run(self, namespace: str, body: Json, injected: bool) -> float:
        start = time.perf_counter()
        answer = self.call("POST", f"/api/v1/namespaces/{namespace}/pods?dryRun=All", body)
        taken = time.perf_counter() - start
        if (b"/trialtap/launch" in answer) != injected:
            raise AssertionError(f"injected is not {injected}: {answer!r}")
        return taken


def kubectl(*words: str) -> str:
    return subprocess.check_output(["kubectl", *words], text=True)


def pod(script: str, **metadata: object) -> Json:
    container = {"name": "training", "image": "localhost/base:1", "command": ["/bin/bash", "-c"], "args": [script]}
    spec = {"restartPolicy": "Never", "containers": [container]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"bench-{next(numbers)}", **metadata}, "spec": spec}


def owned_by(owner: Json) -> list[Json]:
    names = {field: owner["metadata"][field] for field in ("name", "uid")}
    return [{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True, **names}]


def creation(api: Api) -> None:
    plain, labelled = pod("true"), pod("true", labels=LABEL)
    # The injected pod, sent as it is and with no label, shows what the API server spends on the larger object.
    larger = api.create("/api/v1/namespaces/default/pods?dryRun=All", labelled)
    larger["metadata"] = {"name": "larger"}
    bodies = (labelled, True), (plain, False), (larger, True)
    ours, without, bulk = (
        taken * 1000 for taken in medians(1000, *(partial(api.dry_run, "default", *body) for body in bodies))
    )
    result = f"{ours:.2f} ms; no webhook {without:.2f} ms; {ours - without:.2f} ms more"
    result += f": {bulk - without:.2f} for the larger pod, {ours - bulk:.2f} for the webhook"
    row("Pod creation (dry run), labelled", result, "at most 2 ms more", ours - without <= 2)


def trials(api: Api) -> None:
    labels = {"katib.kubeflow.org/metrics-collector-injection": "enabled", "trialtap.dev/katib": "enabled"}
    api.create("/api/v1/namespaces", {"metadata": {"name": "trials", "labels": labels}})
    kubectl("wait", "-n", "trials", "serviceaccount/default", "--for=create")

    def katib(kind: str, name: str, spec: Json) -> Json:
        metadata = {"name": name, "labels": {"katib.kubeflow.org/experiment": "bench"}}
        body = {"apiVersion": "kubeflow.org/v1beta1", "kind": kind, "metadata": metadata, "spec": spec}
        return api.create(f"{KATIB}/{kind.lower()}s", body)

    def trial() -> Json:
        spec = {"objective": {"type": "minimize", "objectiveMetricName": "loss"}, "primaryContainerName": "training"}
        return katib("Trial", f"trial-{next(numbers)}", spec | {"metricsCollector": {"collector": {"kind": "StdOut"}}})

    def pod_of(owner: Json) -> Json:
        metadata = {"name": f"job-{next(numbers)}", "ownerReferences": owned_by(owner)}
        job = {"metadata": metadata, "spec": {"suspend": True, "template": {"spec": pod("true")["spec"]}}}
        return pod("true", ownerReferences=owned_by(api.create("/apis/batch/v1/namespaces/trials/jobs", job)))

    def ten_turns() -> list[tuple[float, float]]:
        """Each pod has a new Trial and Job, so that no cache helps. Plain pods in between show the machine's drift."""
        owners = [trial() for _ in range(10)]
        pods = [pod_of(owner) for owner in owners]
        # The controllers react to the new Jobs on the same cores.
        time.sleep(0.5)
        turns = [(api.dry_run("trials", body, True), api.dry_run("default", pod("true"), False)) for body in pods]
        for owner in owners:
            api.call("DELETE", f"{KATIB}/trials/{owner['metadata']['name']}")
        return turns

    def measure() -> tuple[float, float, float]:
        turns = [turn for _ in range(sized(20, 1)) for turn in ten_turns()]
        ours, plain = (statistics.median(samples) for samples in zip(*turns))
        servers = subprocess.check_output(["pgrep", "-f", "^/usr/local/bin/trialtap serve"]).split()
        return ours * 1000, ours / plain, max(resident_peak_mebibytes(int(pid)) for pid in servers)

    katib("Experiment", "bench", {})
    katib("Suggestion", "bench", {"algorithm": {"algorithmName": "random"}})
    few, few_ratio, small = measure()
    for _ in range(sized(9990, 10)):
        trial()
    many, many_ratio, large = measure()
    result = f"{few:.1f} and {many:.1f} ms; {few_ratio:.2f} and {many_ratio:.2f} times a plain pod"
    result += f"; server {small:.1f} and {large:.1f} MiB"
    is_flat = many_ratio <= few_ratio * 1.25 and large <= small + 2
    row("A Trial's first pod, 10 and 10,000 Trials", result, "doesn't grow", is_flat)


def start(api: Api, work: Path) -> None:
    def until_training(*sidecars: Json, **metadata: object) -> float:
        body = pod("echo $EPOCHREALTIME >/out/started", **metadata)
        body["spec"]["initContainers"] = sidecars
        body["spec"]["volumes"] = [{"name": "out", "hostPath": {"path": str(work)}}]
        body["spec"]["containers"][0]["volumeMounts"] = [{"name": "out", "mountPath": "/out"}]
        # The kubelet looks at its containers once a second. Each turn ends on that beat, and must not start on it.
        time.sleep(random.random())
        before = time.time()
        api.create("/api/v1/namespaces/default/pods", body)
        await_true("training", (work / "started").exists)
        api.ended(body["metadata"]["name"])
        started = float((work / "started").read_text())
        (work / "started").unlink()
        return started - before

    # A sidecar that does nothing shows what the kubelet spends on any sidecar.
    idle = pod("trap exit TERM; sleep 600 & wait")["spec"]["containers"][0]
    idle |= {"name": "idle", "restartPolicy": "Always"}
    ours, control, plain = medians(
        21, partial(until_training, labels=LABEL), partial(until_training, idle), until_training
    )
    result = f"{ours:.2f} s; plain pod {plain:.2f} s; {ours - plain:.2f} s more; with an idle sidecar {control:.2f} s"
    row("Pod creation to the start of training", result, "at most 0.7 s more", ours - plain <= 0.7)


def whole_job(api: Api) -> None:
    jobs, restarts = "/apis/batch/v1/namespaces/default/jobs", []

    def until_complete(delay: float, work: float, **metadata: object) -> float:
        name = f"job-{next(numbers)}"
        template = {"metadata": metadata, "spec": pod(f"echo loss=2; sleep {work}; echo loss=1")["spec"]}
        time.sleep(delay)
        before = time.perf_counter()
        api.create(jobs, {"metadata": {"name": name}, "spec": {"template": template}})
        await_true(name, lambda: b'"type":"Complete"' in api.call("GET", f"{jobs}/{name}"))
        taken = time.perf_counter() - before
        (ended,) = json.loads(api.call("GET", f"/api/v1/namespaces/default/pods?labelSelector=job-name={name}"))[
            "items"
        ]
        for sidecar in ended["status"].get("initContainerStatuses", []):
            restarts.append(sidecar["restartCount"])
            if json.loads(sidecar["state"]["terminated"]["message"])["metrics"]["loss"]["count"] != 2:
                raise AssertionError(f"{name} lacks a value")
        return taken

    # The kubelet acts once a second, and starts a labelled pod's training on that beat. So both the moment of creation
    # and the length of the work are spread evenly over one second, in different orders.
    turns = sized(20, 1)
    timings = [(turn / turns, 1 + turn * 7 % turns / turns) for turn in range(turns)]
    rounds = [(until_complete(*timing, labels=LABEL), until_complete(*timing)) for timing in timings]
    ours, plain = (statistics.mean(samples) for samples in zip(*rounds))
    result = f"{ours:.2f} s; plain Job {plain:.2f} s; {ours - plain:.2f} s more"
    result += f"; {sum(restarts)} restarts of {len(restarts)} sidecars"
    holds = ours - plain <= 1.5 and restarts == [0] * turns
    row("Job creation to Complete, mean of 20", result, "at most 1.5 s more, no restart", holds)


def heavy_output(api: Api) -> None:
    blocks = sized(2000, 10)
    script = (
        f"printf '%999s\\n' {{1..1000}} >/tmp/block; for n in {{1..{blocks}}}; do cat /tmp/block; echo loss=$n; done"
    )
    body = pod(script, labels=LABEL, annotations={"trialtap.dev/metrics": "loss"})
    body["spec"]["containers"][0]["resources"] = {"limits": {"memory": "128Mi"}}
    limits = api.create("/api/v1/namespaces/default/pods", body)["spec"]["initContainers"][0]["resources"]["limits"]
    sidecar = api.ended(body["metadata"]["name"])["status"]["initContainerStatuses"][0]
    summary = json.loads(sidecar["state"]["terminated"]["message"])
    collected, restarts = summary["metrics"]["loss"]["count"], sidecar["restartCount"]
    result = f"{collected} of {blocks} values; {restarts} restarts under {limits['cpu']} and {limits['memory']}"
    row("A pod that prints 2 GB", result, "survives", collected == blocks and restarts == 0 and not summary["findings"])


def bursts(api: Api) -> None:
    """330 MB in lines of 50 values, with default settings."""
    line = " ".join(f"m{number:02}=0.123456" for number in range(50))
    lines = sized(330, 3) * 10**6 // (len(line) + 1)
    program = (
        "import random\n"
        'names = [f"m{number:02}" for number in range(50)]\n'
        f"for _ in range({lines}):\n"
        '    print(" ".join(f"{name}={random.random():.6f}" for name in names))'
    )
    result, ratio = burst(api, f"python3 -c '{program}'", lines)
    row("Python prints 330 MB of values", result, "at most a third longer", ratio <= 4 / 3)
    # This keeps every core busy without trialtap, so whatever the sidecar uses comes out of training.
    result, _ = burst(api, f"yes '{line}' | head -n {lines}", lines)
    row("`yes` prints 330 MB of values", result)


def burst(api: Api, command: str, lines: int) -> tuple[str, float]:
    """The figures for one command, and how many times longer it takes with the label."""
    script = f"echo $EPOCHREALTIME >/dev/termination-log; {command}; echo $EPOCHREALTIME >>/dev/termination-log"
    lags = []

    def training_seconds(**metadata: object) -> float:
        body = pod(script, **metadata)
        body["spec"]["containers"][0]["image"] = "localhost/python:1"
        api.create("/api/v1/namespaces/default/pods", body)
        status = api.ended(body["metadata"]["name"])["status"]
        ended = status["containerStatuses"][0]["state"]["terminated"]
        began, printed = (float(clock) for clock in ended["message"].split())
        for sidecar in status.get("initContainerStatuses", []):
            count = json.loads(sidecar["state"]["terminated"]["message"])["metrics"]["m00"]["count"]
            if count != lines:
                raise AssertionError(f"{count} of {lines} lines were counted")
            # Kubernetes gives this time in whole seconds, rounded down.
            lags.append(datetime.fromisoformat(ended["finishedAt"]).timestamp() - int(printed))
        kubectl("delete", "pod", body["metadata"]["name"])
        return printed - began

    ours, plain = medians(3, partial(training_seconds, labels=LABEL), training_seconds)
    result = f"{ours:.1f} s; plain pod {plain:.1f} s; {ours / plain:.2f} times; all {lines * 50:,} values counted"
    result += f"; the container ends {statistics.median(lags):.0f} s after its command"
    return result, ours / plain


def run(work: Path) -> None:
    api = Api()
    whole_job(api)
    start(api, work)
    creation(api)
    heavy_output(api)
    bursts(api)
    trials(api)
