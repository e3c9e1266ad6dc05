# Written by tools/render-manifests, from deploy/chart.
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: shardwell-coordinator
  namespace: "shardwell"
  labels:
    app.kubernetes.io/name: shardwell
    app.kubernetes.io/instance: "shardwell"
    app.kubernetes.io/component: coordinator
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: shardwell
      app.kubernetes.io/instance: "shardwell"
      app.kubernetes.io/component: coordinator
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8000}, {port: 50051}]
    - ports: [{port: 50052}]
      from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: shardwell
              app.kubernetes.io/instance: "shardwell"
              app.kubernetes.io/component: worker
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: shardwell-worker
  namespace: "shardwell"
  labels:
    app.kubernetes.io/name: shardwell
    app.kubernetes.io/instance: "shardwell"
    app.kubernetes.io/component: worker
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: shardwell
      app.kubernetes.io/instance: "shardwell"
      app.kubernetes.io/component: worker
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: shardwell
              app.kubernetes.io/instance: "shardwell"
              app.kubernetes.io/component: worker
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: shardwell-worker
  namespace: "shardwell"
  labels:
    app.kubernetes.io/name: shardwell
    app.kubernetes.io/instance: "shardwell"
    app.kubernetes.io/component: worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: worker
      app.kubernetes.io/instance: shardwell
      app.kubernetes.io/name: shardwell
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: shardwell
  namespace: "shardwell"
  labels:
    app.kubernetes.io/name: shardwell
    app.kubernetes.io/instance: "shardwell"
    app.kubernetes.io/component: account
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: shardwell-models
  namespace: "shardwell"
  labels:
    app.kubernetes.io/name: shardwell
    app.kubernetes.io/instance: "shardwell"
    app.kubernetes.io/component: models
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 200Gi}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: shardwell-store
  namespace: "shardwell"
  labels:
    app.kubernetes.io/name: shardwell
    app.kubernetes.io/instance: "shardwell"
    app.kubernetes.io/component: store
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 500Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: shardwell
  namespace: "shardwell"
  labels:
    app.kubernetes.io/name: shardwell
    app.kubernetes.io/instance: "shardwell"
    app.kubernetes.io/component: api
spec:
  type: ClusterIP
  selector:
    app.kubernetes.io/instance: shardwell
    app.kubernetes.io/name: shardwell
    shardwell/role: coordinator
  ports:
    - {name: http, port: 8000, targetPort: http}
    - {name: grpc, port: 50051, targetPort: grpc}
---
apiVersion: v1
kind: Service
metadata:
  name: shardwell-cluster
  namespace: "shardwell"
  labels:
    app.kubernetes.io/name: shardwell
    app.kubernetes.io/instance: "shardwell"
    app.kubernetes.io/component: cluster
spec:
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: shardwell
    app.kubernetes.io/instance: "shardwell"
    app.kubernetes.io/component: coordinator
  ports:
    - {name: cluster, port: 50052, targetPort: cluster}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shardwell-coordinator
  namespace: "shardwell"
  labels:
    app.kubernetes.io/name: shardwell
    app.kubernetes.io/instance: "shardwell"
    app.kubernetes.io/component: coordinator
    shardwell/coordinator: "0"
spec:
  replicas: 1
  strategy: {type: Recreate}
  progressDeadlineSeconds: 7200
  selector:
    matchLabels:
      app.kubernetes.io/name: shardwell
      app.kubernetes.io/instance: "shardwell"
      app.kubernetes.io/component: coordinator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: shardwell
        app.kubernetes.io/instance: "shardwell"
        app.kubernetes.io/component: coordinator
        shardwell/role: coordinator
        shardwell/coordinator: "0"
    spec:
      serviceAccountName: shardwell
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 180
      securityContext:
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        runAsGroup: 10001
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile:
          type: RuntimeDefault
      tolerations:
      - effect: NoExecute
        key: node.kubernetes.io/not-ready
        operator: Exists
        tolerationSeconds: 20
      - effect: NoExecute
        key: node.kubernetes.io/unreachable
        operator: Exists
        tolerationSeconds: 20
      containers:
        - name: coordinator
          image: "shardwell:0.1.0-cuda"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          command: [shardwell]
          args:
            - coordinator
            - "Qwen/Qwen3-32B"
            - "--host=0.0.0.0"
            - --tensor-parallel-size=4
            - --data-parallel-size=2
            - --max-data-parallel-size=64
            - --single-host-groups
            - --shutdown-timeout=120s
            - "--cache-store=/store/blocks"
            - --cache-store-size=455111MiB
            - --log-format=json
          env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - name: SHARDWELL_API_KEY
              valueFrom:
                secretKeyRef: {name: "shardwell", key: api-key}
            - {name: HOME, value: /tmp}
            - {name: HF_HOME, value: /models/huggingface}
            - {name: XDG_CACHE_HOME, value: /models/cache}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: "shardwell", key: hf-token, optional: true}
            - name: SHARDWELL_CLUSTER_TOKEN
              valueFrom:
                secretKeyRef: {name: "shardwell", key: cluster-token}
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 50051}
            - {name: cluster, containerPort: 50052}
          startupProbe:
            httpGet: {path: /health, port: http, scheme: HTTP}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /health, port: http, scheme: HTTP}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /ready, port: http, scheme: HTTP}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 12
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          resources:
            requests:
              cpu: "2"
              memory: 2Gi
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: models, mountPath: /models}
      volumes:
        - {name: tmp, emptyDir: {}}
        - name: models
          persistentVolumeClaim:
            claimName: "shardwell-models"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shardwell-worker
  namespace: "shardwell"
  labels:
    app.kubernetes.io/name: shardwell
    app.kubernetes.io/instance: "shardwell"
    app.kubernetes.io/component: worker
    shardwell/coordinator: "0"
spec:
  replicas: 1
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
  minReadySeconds: 30
  progressDeadlineSeconds: 7200
  selector:
    matchLabels:
      app.kubernetes.io/name: shardwell
      app.kubernetes.io/instance: "shardwell"
      app.kubernetes.io/component: worker
  template:
    metadata:
      labels:
        app.kubernetes.io/name: shardwell
        app.kubernetes.io/instance: "shardwell"
        app.kubernetes.io/component: worker
        shardwell/role: worker
        shardwell/coordinator: "0"
    spec:
      serviceAccountName: shardwell
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 180
      securityContext:
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        runAsGroup: 10001
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile:
          type: RuntimeDefault
      tolerations:
      - effect: NoSchedule
        key: nvidia.com/gpu
        operator: Exists
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/instance: shardwell
              app.kubernetes.io/name: shardwell
              shardwell/role: worker
      containers:
        - name: worker
          image: "shardwell:0.1.0-cuda"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          command: [shardwell]
          args:
            - worker
            - --coordinator=shardwell-cluster:50052
            - --device=cuda
            - --processes=8
            - --advertise-address=$(POD_IP)
            - "--health-host=0.0.0.0"
            - --health-port=8001
            - --log-format=json
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - {name: NCCL_SOCKET_IFNAME, value: "eth0"}
            - {name: HOME, value: /tmp}
            - {name: HF_HOME, value: /models/huggingface}
            - {name: XDG_CACHE_HOME, value: /models/cache}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: "shardwell", key: hf-token, optional: true}
            - name: SHARDWELL_CLUSTER_TOKEN
              valueFrom:
                secretKeyRef: {name: "shardwell", key: cluster-token}
          ports:
            - {name: probes, containerPort: 8001}
          startupProbe:
            httpGet: {path: /health, port: probes}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /health, port: probes}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /ready, port: probes}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 1
          lifecycle:
            preStop:
              sleep: {seconds: 7}
          resources:
            limits:
              nvidia.com/gpu: 8
            requests:
              cpu: "16"
              memory: 128Gi
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: models, mountPath: /models}
            - {name: shm, mountPath: /dev/shm}
            - {name: store, mountPath: /store}
      volumes:
        - {name: tmp, emptyDir: {}}
        - name: models
          persistentVolumeClaim:
            claimName: "shardwell-models"
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 8Gi}
        - name: store
          persistentVolumeClaim:
            claimName: "shardwell-store"
