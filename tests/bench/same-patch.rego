# For the benchmark's review, gives the patch that trialtap gives. admission.py checks that it does.
package system

pod := input.request.object

training := pod.spec.containers[0]

mount := {"name": "trialtap", "mountPath": "/trialtap"}

spec := sprintf(
	`{"version":2,"metrics":%s,"source":"stdout","format":"auto","wrapped":true,"summary_limit":3072}`,
	[json.marshal(split(pod.metadata.annotations["trialtap.dev/metrics"], ","))],
)

requests := {"cpu": "100m", "memory": "64Mi"}

# The benchmark's pod is not Guaranteed, so its sidecar may burst.
limits := {"cpu": "1", "memory": "64Mi"}

sidecar := {
	"name": "metrics-collector",
	"image": "localhost/trialtap:0.1.0",
	"restartPolicy": "Always",
	"command": ["/usr/local/bin/trialtap", "collect"],
	"args": ["--dir", "/trialtap/run", "--spec", spec, "--termination-log", "/dev/termination-log"],
	"workingDir": "/",
	"env": [{"name": "TRIALTAP_END_WITH_LAUNCHER", "value": "true"}],
	"lifecycle": {"postStart": {"exec": {"command": ["/usr/local/bin/trialtap-launch", "--install", "/trialtap"]}}},
	"resources": {"requests": requests, "limits": limits},
	"securityContext": {
		"allowPrivilegeEscalation": false,
		"capabilities": {"drop": ["ALL"]},
		"readOnlyRootFilesystem": true,
		"runAsNonRoot": true,
	},
	"volumeMounts": [mount],
}

command := array.concat(["/trialtap/launch", "--dir", "/trialtap/run", "--"], training.command)

patch := [
	{"op": "add", "path": "/metadata/labels/trialtap.dev~1injected", "value": "true"},
	{"op": "add", "path": "/spec/containers/0/command", "value": command},
	{"op": "add", "path": "/spec/initContainers", "value": [sidecar]},
	{"op": "add", "path": "/spec/containers/0/volumeMounts/-", "value": mount},
	{"op": "add", "path": "/spec/volumes/-", "value": {"name": "trialtap", "emptyDir": {}}},
]

main := {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response} if {
	pod.metadata.labels["trialtap.dev/inject"] == "true"
	response := {
		"uid": input.request.uid,
		"allowed": true,
		"patchType": "JSONPatch",
		"patch": base64.encode(json.marshal(patch)),
	}
}
