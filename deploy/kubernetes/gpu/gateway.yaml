# HAProxy routes by X-Session-Id, which a Service cannot. Its two pods tell each other where each
# session is, for which they need the stable names of a StatefulSet.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: gradwire-gateway
spec:
  replicas: 2
  serviceName: gradwire
  podManagementPolicy: Parallel
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: gradwire
      app.kubernetes.io/component: gateway
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 70
      securityContext:
        runAsNonRoot: true
        runAsUser: 99
        runAsGroup: 99
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *labels}
      containers:
        - name: haproxy
          image: haproxy:2.6
          env:
            - {name: BIND, value: ":8000"}
            - {name: RESOLVER, value: system}
            # In a pod, its own name gives its own address, and the other's gives a Service below.
            - {name: GATEWAY_0, value: "gradwire-gateway-0 gradwire-gateway-0:10000"}
            - {name: GATEWAY_1, value: "gradwire-gateway-1 gradwire-gateway-1:10000"}
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - {name: CLUSTER_DOMAIN, value: cluster.local}
            - {name: DOMAIN, value: "gradwire-replicas.$(NAMESPACE).svc.$(CLUSTER_DOMAIN)"}
            # All eight, so that scaling needs no change here. Those that do not exist are down.
            - {name: REPLICA_0, value: "gradwire-0.$(DOMAIN):8000"}
            - {name: REPLICA_1, value: "gradwire-1.$(DOMAIN):8000"}
            - {name: REPLICA_2, value: "gradwire-2.$(DOMAIN):8000"}
            - {name: REPLICA_3, value: "gradwire-3.$(DOMAIN):8000"}
            - {name: REPLICA_4, value: "gradwire-4.$(DOMAIN):8000"}
            - {name: REPLICA_5, value: "gradwire-5.$(DOMAIN):8000"}
            - {name: REPLICA_6, value: "gradwire-6.$(DOMAIN):8000"}
            - {name: REPLICA_7, value: "gradwire-7.$(DOMAIN):8000"}
          ports:
            - {name: http, containerPort: 8000}
            - {name: peers, containerPort: 10000}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 2Gi}
          readinessProbe:
            tcpSocket: {port: http}
            initialDelaySeconds: 10  # to learn the sessions from the other pod
            periodSeconds: 5
          lifecycle:
            # Serve until the Service has dropped this pod. The image's stop signal then lets
            # the calls in flight finish.
            preStop:
              exec: {command: [sleep, "10"]}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /usr/local/etc/haproxy, readOnly: true}
      volumes:
        - name: config
          configMap: {name: gradwire-gateway}
---
apiVersion: v1
kind: Service
metadata:
  name: gradwire
spec:
  selector:
    app.kubernetes.io/name: gradwire
    app.kubernetes.io/component: gateway
  ports:
    - {name: http, port: 8000, targetPort: http}
---
# HAProxy looks its peer up only at start-up, so each pod needs an address that outlasts it.
apiVersion: v1
kind: Service
metadata:
  name: gradwire-gateway-0
spec:
  publishNotReadyAddresses: true
  selector: {statefulset.kubernetes.io/pod-name: gradwire-gateway-0}
  ports:
    - {name: peers, port: 10000, targetPort: peers}
---
apiVersion: v1
kind: Service
metadata:
  name: gradwire-gateway-1
spec:
  publishNotReadyAddresses: true
  selector: {statefulset.kubernetes.io/pod-name: gradwire-gateway-1}
  ports:
    - {name: peers, port: 10000, targetPort: peers}
---
# HAProxy asks its peers for no key, so only the gateway's own pods may reach that port.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: gradwire-gateway
spec:
  podSelector: &gateway
    matchLabels:
      app.kubernetes.io/name: gradwire
      app.kubernetes.io/component: gateway
  ingress:
    - ports: [{port: http}]
    - ports: [{port: peers}]
      from: [{podSelector: *gateway}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gradwire-gateway
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: gradwire
      app.kubernetes.io/component: gateway
