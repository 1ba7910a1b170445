# trialtap as manifests/ install it, pointed at the DB manager and the registry that the tests start on the node.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../../manifests
components:
  - ../../../manifests/katib
patches:
  - patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: trialtap, namespace: trialtap-system}
      spec:
        template:
          spec:
            containers:
              - name: trialtap
                env:
                  - {name: TRIALTAP_DB_MANAGER, value: "10.244.0.1:6789"}
                  - {name: TRIALTAP_DELIVERY_TIMEOUT, value: 45s}
                  - {name: TRIALTAP_REGISTRY_ALLOW, value: "http://*.svc.cluster.local"}
