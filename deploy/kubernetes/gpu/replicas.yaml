# A StatefulSet, because the gateway hashes sessions onto the replicas' stable names.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: gradwire
spec:
  replicas: 2
  serviceName: gradwire-replicas
  # A rollout still takes one replica at a time. The default, OrderedReady, would also wait for a
  # broken replica to be ready before replacing it, and so could not undo a bad rollout.
  podManagementPolicy: Parallel
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: gradwire
      app.kubernetes.io/component: replica
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # the Service named gradwire would set GRADWIRE_* variables
      # Four minutes to write the kept tensors out, and one for the drain and shutdown_seconds.
      terminationGracePeriodSeconds: 300
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        # The default would visit every data file at each start, and open it to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *labels}
      containers:
        - name: gradwire
          image: gradwire:cuda
          envFrom:
            - configMapRef: {name: gradwire-settings}
          ports:
            - {name: http, containerPort: 8000}
          resources:
            # The server's memory budget is half of the limit.
            requests: {cpu: "2", memory: 16Gi}
            limits: {memory: 16Gi, nvidia.com/gpu: 1}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          # A pod is ready after 45 s of successes, by when the gateway has found it through the
          # DNS caches. Rollouts and evictions both wait for that. They would not for
          # minReadySeconds, which a disruption budget ignores.
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            successThreshold: 10
            timeoutSeconds: 10
          livenessProbe:  # patient, since a kill loses the kept tensors that are in memory
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # The whole folder, since a file mounted by subPath never gets the Secret's changes.
            - {name: keys, mountPath: /etc/gradwire/keys, readOnly: true}
            - {name: kernels, mountPath: /var/cache/gradwire}
            - {name: data, mountPath: /var/lib/gradwire}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: keys
          secret: {secretName: gradwire-keys}
        - name: kernels
          emptyDir: {}
        - name: data
          persistentVolumeClaim: {claimName: gradwire-data}
        - name: tmp
          emptyDir: {}
---
# One claim for all replicas, since each must find what the others have written.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: gradwire-data
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 200Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: gradwire-replicas
spec:
  clusterIP: None
  publishNotReadyAddresses: true  # the gateway asks /readyz itself, and learns sooner than DNS
  selector:
    app.kubernetes.io/name: gradwire
    app.kubernetes.io/component: replica
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gradwire-replicas
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: gradwire
      app.kubernetes.io/component: replica
