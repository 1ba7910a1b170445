"""Katib's DB manager and early-stopping service, on the SDK's servicer classes and with the real database's limits.

usage: services.py HOST PORT

Prints the port, then answers one line of JSON to each command on standard input, and ends with it:

    down, up      stop and start listening
    read TRIAL    the rows, as the SDK's client reads them in one reply, and the calls that changed anything

A Trial with "drop" in its name loses the connection after each batch that was stored.
"""

import json
import socket
import sys
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime

import grpc
from kubeflow.katib import katib_api_pb2 as api
from kubeflow.katib import katib_api_pb2_grpc as services

MAX_ROWS_PER_INSERT = 16_383
MAX_NAME_CHARACTERS = 255
MAX_VALUE_BYTES = 65_535


class Relay:
    """Stands in front of the gRPC server, which can neither stop listening for a while nor drop one connection."""

    def __init__(self, host: str, port: int, inner_port: int) -> None:
        self.host, self.port, self.inner_port = host, port, inner_port
        self.clients: dict[int, socket.socket] = {}
        self.up()

    def up(self) -> None:
        self.listener = socket.create_server((self.host, self.port))
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self.accept, args=(self.listener,), daemon=True).start()

    def down(self) -> None:
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def drop(self, peer: str) -> None:
        self.clients[int(peer.rsplit(":", 1)[1])].shutdown(socket.SHUT_RDWR)

    def accept(self, listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                client, _ = listener.accept()
                inner = socket.create_connection(("127.0.0.1", self.inner_port))
                self.clients[inner.getsockname()[1]] = client
                for ends in (client, inner), (inner, client):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=copy, args=ends, daemon=True).start()


def copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


class Katib(services.DBManagerServicer, services.EarlyStoppingServicer):
    relay: Relay

    def __init__(self) -> None:
        self.rows: dict[str, list[tuple[datetime, str, str]]] = defaultdict(list)
        self.calls: dict[str, list[dict[str, object]]] = defaultdict(list)

    def ReportObservationLog(self, request: api.ReportObservationLogRequest, context: grpc.ServicerContext) -> object:
        logs = [log for log in request.observation_log.metric_logs if log.time_stamp]
        if not 0 < len(logs) <= MAX_ROWS_PER_INSERT:
            context.abort(grpc.StatusCode.UNKNOWN, f"an INSERT can't hold {len(logs)} rows")
        for log in logs:
            too_long = len(log.metric.name) > MAX_NAME_CHARACTERS or len(log.metric.value.encode()) > MAX_VALUE_BYTES
            if too_long or not log.HasField("metric"):
                context.abort(grpc.StatusCode.UNKNOWN, "a row does not fit its columns")
        rows = [(datetime.fromisoformat(log.time_stamp), log.metric.name, log.metric.value) for log in logs]
        self.rows[request.trial_name] += rows
        self.calls[request.trial_name].append({"call": "report", "time": time.time()})
        if "drop" in request.trial_name:
            self.relay.drop(context.peer())
        return api.ReportObservationLogReply()

    def GetObservationLog(self, request: api.GetObservationLogRequest, context: grpc.ServicerContext) -> object:
        # The order of equal times is not defined, so they come back the inconvenient way round.
        rows = sorted(self.rows[request.trial_name], key=lambda row: row[0], reverse=True)[::-1]
        logs = [
            api.MetricLog(time_stamp=rfc3339(moment), metric=api.Metric(name=name, value=value))
            for moment, name, value in rows
            if request.metric_name in ("", name)
        ]
        return api.GetObservationLogReply(observation_log=api.ObservationLog(metric_logs=logs))

    def DeleteObservationLog(self, request: api.DeleteObservationLogRequest, context: grpc.ServicerContext) -> object:
        self.rows[request.trial_name] = []
        self.calls[request.trial_name].append({"call": "delete", "time": time.time()})
        return api.DeleteObservationLogReply()

    def SetTrialStatus(self, request: api.SetTrialStatusRequest, context: grpc.ServicerContext) -> object:
        self.calls[request.trial_name].append({"call": "status", "time": time.time()})
        return api.SetTrialStatusReply()


def rfc3339(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat().replace("+00:00", "Z")


def main() -> None:
    katib = Katib()
    server = grpc.server(ThreadPoolExecutor(8), options=[("grpc.max_receive_message_length", (2 << 30) - 1)])
    services.add_DBManagerServicer_to_server(katib, server)
    services.add_EarlyStoppingServicer_to_server(katib, server)
    inner_port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    katib.relay = Relay(sys.argv[1], int(sys.argv[2]), inner_port)
    reader = services.DBManagerStub(grpc.insecure_channel(f"127.0.0.1:{inner_port}", [("grpc.enable_http_proxy", 0)]))
    print(katib.relay.port, flush=True)
    for line in sys.stdin:
        answer = {}
        match line.split():
            case ["down"]:
                katib.relay.down()
            case ["up"]:
                katib.relay.up()
            case ["read", trial]:
                reply = reader.GetObservationLog(api.GetObservationLogRequest(trial_name=trial))
                rows = [[log.metric.name, log.metric.value] for log in reply.observation_log.metric_logs]
                answer = {"rows": rows, "bytes": reply.ByteSize(), "calls": katib.calls[trial]}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
