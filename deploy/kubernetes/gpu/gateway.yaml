# HAProxy routes by X-Session-Id, which a Service cannot. Each of its pods hashes alike.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gradwire-gateway
spec:
  replicas: 2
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
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 2Gi}
          readinessProbe:
            tcpSocket: {port: http}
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
