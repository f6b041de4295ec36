# The same set-up with no GPUs. See docs/scaling.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../gpu

images:
  - {name: gradwire, newTag: cpu}

patches:
  - target: {kind: StatefulSet, name: gradwire}
    # The server starts a thread for each core of its CPU limit, or else of the whole node.
    patch: |-
      - op: remove
        path: /spec/template/spec/tolerations
      - op: replace
        path: /spec/template/spec/containers/0/resources
        value:
          limits: {cpu: "4", memory: 16Gi}
