"""A webhook that adds a container to every pod, as the injectors of meshes and secret stores do.

A pod with an init container and the annotation `agent: native` gets a native sidecar, and any other an ordinary one.

usage: agent_injector.py CERT_DIR

Prints its port, and serves until stdin ends.
"""

import base64
import json
import ssl
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

AGENT = {"name": "agent", "image": "localhost/base:1", "command": ["sleep", "8"]}
NATIVE_AGENT = AGENT | {"restartPolicy": "Always", "command": ["sh", "-c", "trap exit TERM; sleep 600 & wait"]}


class Injector(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if review["request"]["object"]["metadata"].get("annotations", {}).get("agent") == "native":
            path, container = "/spec/initContainers/-", NATIVE_AGENT
        else:
            path, container = "/spec/containers/-", AGENT
        patch = json.dumps([{"op": "add", "path": path, "value": container}])
        review["response"] = {
            "uid": review.pop("request")["uid"],
            "allowed": True,
            "patchType": "JSONPatch",
            "patch": base64.b64encode(patch.encode()).decode(),
        }
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review).encode())


context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(f"{sys.argv[1]}/tls.crt", f"{sys.argv[1]}/tls.key")
server = ThreadingHTTPServer(("127.0.0.1", 0), Injector)
server.socket = context.wrap_socket(server.socket, server_side=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(server.server_port, flush=True)
sys.stdin.read()
