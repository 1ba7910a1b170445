"""`serve` beside OPA, both over TLS and with their default logging, and beside an echo over its own stack."""

import base64
import json
import os
import re
import socket
import ssl
import subprocess
import urllib.request
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from measure import ROOT, TRIALTAP, await_true, background, medians, resident_peak_mebibytes, row, sized

REVIEW = ROOT / "tests/fixtures/reviews/pod-bash-c.json"


@dataclass(frozen=True)
class Load:
    per_second: float
    p99_milliseconds: float


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def patch_from(url: str, certs: Path) -> object:
    request = urllib.request.Request(url, REVIEW.read_bytes(), {"Content-Type": "application/json"})
    try:
        tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=certs / "ca.crt"))
        with urllib.request.build_opener(tls, urllib.request.ProxyHandler({})).open(request) as answer:
            return json.loads(base64.b64decode(json.load(answer)["response"]["patch"]))
    except OSError:
        return None


def load(url: str, review: Path, requests: int, work: Path) -> Load:
    timings, requests = work / "timings", sized(requests, 160)
    timings.unlink(missing_ok=True)
    flags = ["--h1", "-c16", f"-n{requests}", f"--data={review}", "-HContent-Type: application/json"]
    report = subprocess.check_output(["h2load", *flags, f"--log-file={timings}", url], text=True)
    rate = re.search(r"finished in .*, ([\d.]+) req/s", report)
    if not rate or f"{requests} 2xx" not in report:
        raise AssertionError(report)
    microseconds = sorted(int(line.split()[2]) for line in timings.read_text().splitlines())
    return Load(float(rate[1]), microseconds[len(microseconds) * 99 // 100] / 1000)


def middle(loads: tuple[Load, ...]) -> Load:
    return sorted(loads, key=lambda load: load.per_second)[len(loads) // 2]


def growth(url: str, work: Path) -> None:
    def microseconds_each(containers: int, names: int, filters: int) -> float:
        review = json.loads(REVIEW.read_text())
        pod = review["request"]["object"]
        pod["spec"]["containers"] = [pod["spec"]["containers"][0] | {"name": f"c{n}"} for n in range(containers)]
        pod["metadata"]["annotations"] = {
            "trialtap.dev/metrics": ",".join(f"metric{n}" for n in range(names)),
            "trialtap.dev/filters": "\n".join(rf"([\w-]+) is{n} ([\d.]+)" for n in range(filters)),
        }
        (work / "review.json").write_text(json.dumps(review))
        return 1e6 / load(url, work / "review.json", 4000 if filters else 40_000, work).per_second

    sizes = {"1 and 10 containers": ((1, 2, 0), (10, 2, 0)), "2 and 20 names": ((1, 2, 0), (1, 20, 0))}
    for what, pair in (sizes | {"1 and 10 filters": ((1, 2, 1), (1, 2, 10))}).items():
        usual, tenfold = medians(3, *(partial(microseconds_each, *size) for size in pair))
        result = f"{usual:.0f} and {tenfold:.0f} µs each; {tenfold / usual:.1f} times"
        row(f"Admissions, {what}", result, "about 10 times at most", tenfold <= 11 * usual)


def run(work: Path) -> None:
    certs, our_address, their_address = work / "certs", free_address(), free_address()
    echo_address = free_address()
    our_url, their_url = f"https://{our_address}/mutate-pod", f"https://{their_address}/"
    serve = [TRIALTAP, "serve", "--listen", our_address, "--ops-listen", "127.0.0.1:0", "--cert-dir", str(certs)]
    opa = ["opa", "run", "--server", "--skip-version-check", "--addr", their_address]
    opa += [f"--tls-cert-file={certs}/tls.crt", f"--tls-private-key-file={certs}/tls.key"]
    with background([*serve, "--objects", str(ROOT / "tests/fixtures/objects")], work / "serve.log") as server:
        await_true("trialtap", lambda: patch_from(our_url, certs))
        with (
            background([os.environ["ECHO"], echo_address, str(certs)]),
            background([*opa, str(ROOT / "tests/bench/same-patch.rego")], work / "opa.log") as peer,
        ):
            await_true("OPA", lambda: patch_from(their_url, certs))
            if patch_from(our_url, certs) != patch_from(their_url, certs):
                raise AssertionError("same-patch.rego no longer gives trialtap's patch")
            counts = {our_url: 150_000, their_url: 15_000, f"https://{echo_address}/": 150_000}
            rounds = [[load(url, REVIEW, count, work) for url, count in counts.items()] for _ in range(sized(5, 1))]
            ours, theirs, echo = (middle(loads) for loads in zip(*rounds))
            memory, their_memory = (resident_peak_mebibytes(process.pid) for process in (server, peer))
        rate, delay = ours.per_second / theirs.per_second, ours.p99_milliseconds / theirs.p99_milliseconds
        share = ours.per_second / echo.per_second
        result = f"{ours.per_second:,.0f}; OPA {theirs.per_second:,.0f}; {rate:.1f} times"
        result += f"; echo {echo.per_second:,.0f}; {share:.0%} of it"
        row("Admissions a second", result, "at least 8 times, or 70%", rate >= 8 or share >= 0.7)
        result = f"{ours.p99_milliseconds:.2f} ms; OPA {theirs.p99_milliseconds:.1f} ms; {delay:.2f} times"
        row("Admission p99", result, "at most 0.1 times", delay <= 0.1)
        row("Server memory", f"{memory:.1f} MiB; OPA {their_memory:.0f} MiB", "at most 20 MiB", memory <= 20)
        growth(our_url, work)
