# Two replicas with a GPU each, behind HAProxy. See docs/scaling.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - replicas.yaml
  - gateway.yaml

configMapGenerator:
  # Kustomize reads no file above this folder, so this is the one that deploy/haproxy.cfg links to.
  - name: gradwire-gateway
    files: [haproxy.cfg]
  - name: gradwire-settings
    literals:
      - GRADWIRE_API_KEYS_FILE=/etc/gradwire/keys/keys.txt
      # Longer than the gateway takes to notice that a replica is stopping.
      - GRADWIRE_DRAIN_SECONDS=10
