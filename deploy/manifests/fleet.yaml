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
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: shardwell-coordinator-1
  namespace: "shardwell"
  labels:
    app.kubernetes.io/name: shardwell
    app.kubernetes.io/instance: "shardwell"
    app.kubernetes.io/component: coordinator-1
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: shardwell
      app.kubernetes.io/instance: "shardwell"
      app.kubernetes.io/component: coordinator-1
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8000}, {port: 50051}]
    - ports: [{port: 50052}]
      from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: shardwell
              app.kubernetes.io/instance: "shardwell"
              app.kubernetes.io/component: worker-1
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: shardwell-worker-1
  namespace: "shardwell"
  labels:
    app.kubernetes.io/name: shardwell
    app.kubernetes.io/instance: "shardwell"
    app.kubernetes.io/component: worker-1
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: shardwell
      app.kubernetes.io/instance: "shardwell"
      app.kubernetes.io/component: worker-1
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: shardwell
              app.kubernetes.io/instance: "shardwell"
              app.kubernetes.io/component: worker-1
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
kind: ConfigMap
metadata:
  name: shardwell-dashboard
  namespace: "shardwell"
  labels:
    app.kubernetes.io/name: shardwell
    app.kubernetes.io/instance: "shardwell"
    app.kubernetes.io/component: dashboard
    grafana_dashboard: "1"
data:
  shardwell.json: "{\"panels\":[{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"none\"},\"overrides\":[]},\"gridPos\":{\"h\":4,\"w\":4,\"x\":0,\"y\":0},\"id\":1,\"targets\":[{\"expr\":\"sum(shardwell_group_ready{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"})\",\"legendFormat\":\"ready\",\"refId\":\"A\"}],\"title\":\"Groups that serve\",\"type\":\"stat\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"none\"},\"overrides\":[]},\"gridPos\":{\"h\":4,\"w\":4,\"x\":4,\"y\":0},\"id\":2,\"targets\":[{\"expr\":\"sum(shardwell_spares{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"})\",\"legendFormat\":\"spares\",\"refId\":\"A\"}],\"title\":\"Spares\",\"type\":\"stat\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"none\"},\"overrides\":[]},\"gridPos\":{\"h\":4,\"w\":4,\"x\":8,\"y\":0},\"id\":20,\"targets\":[{\"expr\":\"sum(shardwell_group_size{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"} \\u003c bool shardwell_group_full_size{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"})\",\"legendFormat\":\"shrunk\",\"refId\":\"A\"}],\"title\":\"Groups below their size\",\"type\":\"stat\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"none\"},\"overrides\":[]},\"gridPos\":{\"h\":4,\"w\":4,\"x\":12,\"y\":0},\"id\":21,\"targets\":[{\"expr\":\"sum(shardwell_resizing{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"})\",\"legendFormat\":\"resizing\",\"refId\":\"A\"}],\"title\":\"Resizes in progress\",\"type\":\"stat\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"none\"},\"overrides\":[]},\"gridPos\":{\"h\":4,\"w\":4,\"x\":16,\"y\":0},\"id\":3,\"targets\":[{\"expr\":\"round(sum(increase(shardwell_recoveries_total{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__range])))\",\"legendFormat\":\"in this range\",\"refId\":\"A\"}],\"title\":\"Recoveries\",\"type\":\"stat\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"s\"},\"overrides\":[]},\"gridPos\":{\"h\":4,\"w\":4,\"x\":20,\"y\":0},\"id\":4,\"targets\":[{\"expr\":\"max(shardwell_last_recovery_seconds{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"})\",\"legendFormat\":\"took\",\"refId\":\"A\"}],\"title\":\"Last recovery, slowest group\",\"type\":\"stat\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"short\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":0,\"y\":4},\"id\":5,\"targets\":[{\"expr\":\"sum(rate(shardwell_prompt_tokens_total{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval]))\",\"legendFormat\":\"prompt\",\"refId\":\"A\"},{\"expr\":\"sum(rate(shardwell_generation_tokens_total{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval]))\",\"legendFormat\":\"generated\",\"refId\":\"B\"}],\"title\":\"Tokens a second\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"short\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":8,\"y\":4},\"id\":6,\"targets\":[{\"expr\":\"sum(shardwell_num_requests_running{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"})\",\"legendFormat\":\"running\",\"refId\":\"A\"},{\"expr\":\"sum(shardwell_num_requests_waiting{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"})\",\"legendFormat\":\"waiting\",\"refId\":\"B\"}],\"title\":\"Sequences\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"reqps\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":16,\"y\":4},\"id\":7,\"targets\":[{\"expr\":\"sum by (finished_reason) (rate(shardwell_request_success_total{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval]))\",\"legendFormat\":\"{{finished_reason}}\",\"refId\":\"A\"},{\"expr\":\"sum by (cause) (rate(shardwell_requests_refused_total{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval]))\",\"legendFormat\":\"refused: {{cause}}\",\"refId\":\"B\"}],\"title\":\"How requests end\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"s\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":0,\"y\":12},\"id\":8,\"targets\":[{\"expr\":\"histogram_quantile(0.5, sum by (le) (rate(shardwell_time_to_first_token_seconds_bucket{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval])))\",\"legendFormat\":\"median\",\"refId\":\"A\"},{\"expr\":\"histogram_quantile(0.99, sum by (le) (rate(shardwell_time_to_first_token_seconds_bucket{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval])))\",\"legendFormat\":\"99th percentile\",\"refId\":\"B\"}],\"title\":\"Time to the first token\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"s\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":8,\"y\":12},\"id\":9,\"targets\":[{\"expr\":\"histogram_quantile(0.5, sum by (le) (rate(shardwell_inter_token_latency_seconds_bucket{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval])))\",\"legendFormat\":\"median\",\"refId\":\"A\"},{\"expr\":\"histogram_quantile(0.99, sum by (le) (rate(shardwell_inter_token_latency_seconds_bucket{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval])))\",\"legendFormat\":\"99th percentile\",\"refId\":\"B\"}],\"title\":\"Time between tokens\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"s\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":16,\"y\":12},\"id\":10,\"targets\":[{\"expr\":\"histogram_quantile(0.5, sum by (le) (rate(shardwell_e2e_request_latency_seconds_bucket{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval])))\",\"legendFormat\":\"median\",\"refId\":\"A\"},{\"expr\":\"histogram_quantile(0.99, sum by (le) (rate(shardwell_e2e_request_latency_seconds_bucket{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval])))\",\"legendFormat\":\"99th percentile\",\"refId\":\"B\"}],\"title\":\"Time for a request\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"short\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":0,\"y\":20},\"id\":11,\"targets\":[{\"expr\":\"sum by (state) (shardwell_kv_pages{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"})\",\"legendFormat\":\"{{state}}\",\"refId\":\"A\"}],\"title\":\"KV pages\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"percentunit\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":8,\"y\":20},\"id\":12,\"targets\":[{\"expr\":\"sum by (tier) (rate(shardwell_cache_hit_tokens_total{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval])) / scalar(sum(rate(shardwell_prompt_tokens_total{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval])))\",\"legendFormat\":\"{{tier}}\",\"refId\":\"A\"}],\"title\":\"Prompt tokens from a cache\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"short\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":16,\"y\":20},\"id\":13,\"targets\":[{\"expr\":\"sum(rate(shardwell_num_preemptions_total{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval]))\",\"legendFormat\":\"preemptions\",\"refId\":\"A\"}],\"title\":\"Preemptions a second\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"Bps\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":0,\"y\":28},\"id\":14,\"targets\":[{\"expr\":\"sum(rate(shardwell_store_read_bytes_total{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval]))\",\"legendFormat\":\"read\",\"refId\":\"A\"},{\"expr\":\"sum(rate(shardwell_store_written_bytes_total{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval]))\",\"legendFormat\":\"written\",\"refId\":\"B\"}],\"title\":\"Store traffic\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"short\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":8,\"y\":28},\"id\":15,\"targets\":[{\"expr\":\"sum by (cause) (rate(shardwell_store_misses_total{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval]))\",\"legendFormat\":\"miss: {{cause}}\",\"refId\":\"A\"},{\"expr\":\"sum(rate(shardwell_store_dropped_shards_total{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval]))\",\"legendFormat\":\"dropped\",\"refId\":\"B\"}],\"title\":\"Store misses and dropped saves, a second\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"percentunit\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":16,\"y\":28},\"id\":16,\"targets\":[{\"expr\":\"sum(rate(shardwell_spec_decode_num_accepted_tokens_total{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval])) / sum(rate(shardwell_spec_decode_num_draft_tokens_total{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval]))\",\"legendFormat\":\"accepted\",\"refId\":\"A\"}],\"title\":\"Drafts accepted\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"percentunit\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":0,\"y\":36},\"id\":17,\"targets\":[{\"expr\":\"sum by (coordinator, group) (rate(shardwell_step_seconds_total{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval]))\",\"legendFormat\":\"{{coordinator}} group {{group}}\",\"refId\":\"A\"}],\"title\":\"Time that each group is busy\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"none\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":8,\"y\":36},\"id\":18,\"targets\":[{\"expr\":\"sum by (coordinator, group) (shardwell_group_ranks{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"})\",\"legendFormat\":\"{{coordinator}} group {{group}}\",\"refId\":\"A\"},{\"expr\":\"sum by (coordinator, group) (shardwell_group_full_size{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"})\",\"legendFormat\":\"{{coordinator}} group {{group}}, full size\",\"refId\":\"B\"}],\"title\":\"Ranks of each group\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"short\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":16,\"y\":36},\"id\":19,\"targets\":[{\"expr\":\"sum(rate(shardwell_resumed_tokens_total{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval]))\",\"legendFormat\":\"taken up\",\"refId\":\"A\"},{\"expr\":\"sum(rate(shardwell_recomputed_tokens_total{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval]))\",\"legendFormat\":\"computed again\",\"refId\":\"B\"}],\"title\":\"Tokens of moved streams, a second\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"s\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":0,\"y\":44},\"id\":22,\"targets\":[{\"expr\":\"histogram_quantile(0.5, sum by (le) (rate(shardwell_request_queue_time_seconds_bucket{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval])))\",\"legendFormat\":\"median\",\"refId\":\"A\"},{\"expr\":\"histogram_quantile(0.99, sum by (le) (rate(shardwell_request_queue_time_seconds_bucket{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval])))\",\"legendFormat\":\"99th percentile\",\"refId\":\"B\"}],\"title\":\"Time in the queue\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"none\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":8,\"y\":44},\"id\":23,\"targets\":[{\"expr\":\"sum by (coordinator) (shardwell_group_ready{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"})\",\"legendFormat\":\"{{coordinator}} ready\",\"refId\":\"A\"},{\"expr\":\"count by (coordinator) (shardwell_group_ready{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"})\",\"legendFormat\":\"{{coordinator}} formed\",\"refId\":\"B\"}],\"title\":\"Groups of each coordinator\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"short\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":16,\"y\":44},\"id\":24,\"targets\":[{\"expr\":\"sum(rate(shardwell_handed_off_tokens_total{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval]))\",\"legendFormat\":\"handed off\",\"refId\":\"A\"}],\"title\":\"Tokens handed off by prefill groups, a second\",\"type\":\"timeseries\"}],\"refresh\":\"30s\",\"schemaVersion\":39,\"templating\":{\"list\":[{\"label\":\"Source\",\"name\":\"datasource\",\"query\":\"prometheus\",\"type\":\"datasource\"},{\"allValue\":\".*\",\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"includeAll\":true,\"label\":\"Namespace\",\"name\":\"namespace\",\"query\":\"label_values(shardwell_ready, namespace)\",\"refresh\":2,\"type\":\"query\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"label\":\"Server\",\"name\":\"job\",\"query\":\"label_values(shardwell_ready{namespace=~\\\"$namespace\\\"}, job)\",\"refresh\":2,\"type\":\"query\"}]},\"time\":{\"from\":\"now-1h\",\"to\":\"now\"},\"title\":\"shardwell\",\"uid\":\"shardwell\"}"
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
apiVersion: v1
kind: Service
metadata:
  name: shardwell-cluster-1
  namespace: "shardwell"
  labels:
    app.kubernetes.io/name: shardwell
    app.kubernetes.io/instance: "shardwell"
    app.kubernetes.io/component: cluster-1
spec:
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: shardwell
    app.kubernetes.io/instance: "shardwell"
    app.kubernetes.io/component: coordinator-1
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
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/instance: shardwell
              app.kubernetes.io/name: shardwell
              shardwell/role: coordinator
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/instance: shardwell
              app.kubernetes.io/name: shardwell
              shardwell/role: coordinator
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
            - --max-data-parallel-size=8
            - --prefill-groups=1
            - --single-host-groups
            - --shutdown-timeout=120s
            - "--cache-store=s3://your-bucket/shardwell"
            - --cache-store-size=2048000MiB
            - --log-format=json
            - --cluster-tls-cert=/secrets/cluster/tls.crt
            - --cluster-tls-key=/secrets/cluster/tls.key
            - --cluster-tls-ca=/secrets/cluster/ca.crt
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
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 2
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
            - {name: cluster-tls, mountPath: /secrets/cluster, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {}}
        - name: models
          persistentVolumeClaim:
            claimName: "shardwell-models"
        - name: cluster-tls
          secret: {secretName: "shardwell-cluster-tls"}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shardwell-coordinator-1
  namespace: "shardwell"
  labels:
    app.kubernetes.io/name: shardwell
    app.kubernetes.io/instance: "shardwell"
    app.kubernetes.io/component: coordinator-1
    shardwell/coordinator: "1"
spec:
  replicas: 1
  strategy: {type: Recreate}
  progressDeadlineSeconds: 7200
  selector:
    matchLabels:
      app.kubernetes.io/name: shardwell
      app.kubernetes.io/instance: "shardwell"
      app.kubernetes.io/component: coordinator-1
  template:
    metadata:
      labels:
        app.kubernetes.io/name: shardwell
        app.kubernetes.io/instance: "shardwell"
        app.kubernetes.io/component: coordinator-1
        shardwell/role: coordinator
        shardwell/coordinator: "1"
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
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/instance: shardwell
              app.kubernetes.io/name: shardwell
              shardwell/role: coordinator
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/instance: shardwell
              app.kubernetes.io/name: shardwell
              shardwell/role: coordinator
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
            - --max-data-parallel-size=8
            - --prefill-groups=1
            - --single-host-groups
            - --shutdown-timeout=120s
            - "--cache-store=s3://your-bucket/shardwell"
            - --cache-store-size=2048000MiB
            - --log-format=json
            - --cluster-tls-cert=/secrets/cluster/tls.crt
            - --cluster-tls-key=/secrets/cluster/tls.key
            - --cluster-tls-ca=/secrets/cluster/ca.crt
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
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 2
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
            - {name: cluster-tls, mountPath: /secrets/cluster, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {}}
        - name: models
          persistentVolumeClaim:
            claimName: "shardwell-models"
        - name: cluster-tls
          secret: {secretName: "shardwell-cluster-tls"}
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
            - --processes=4
            - --advertise-address=$(POD_IP)
            - "--health-host=0.0.0.0"
            - --health-port=8001
            - --log-format=json
            - --cluster-tls-cert=/secrets/cluster/tls.crt
            - --cluster-tls-key=/secrets/cluster/tls.key
            - --cluster-tls-ca=/secrets/cluster/ca.crt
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
          envFrom:
            - secretRef: {name: "shardwell-s3"}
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
              nvidia.com/gpu: 4
            requests:
              cpu: "8"
              memory: 64Gi
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: models, mountPath: /models}
            - {name: cluster-tls, mountPath: /secrets/cluster, readOnly: true}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: tmp, emptyDir: {}}
        - name: models
          persistentVolumeClaim:
            claimName: "shardwell-models"
        - name: cluster-tls
          secret: {secretName: "shardwell-cluster-tls"}
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 8Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shardwell-worker-1
  namespace: "shardwell"
  labels:
    app.kubernetes.io/name: shardwell
    app.kubernetes.io/instance: "shardwell"
    app.kubernetes.io/component: worker-1
    shardwell/coordinator: "1"
spec:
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
      app.kubernetes.io/component: worker-1
  template:
    metadata:
      labels:
        app.kubernetes.io/name: shardwell
        app.kubernetes.io/instance: "shardwell"
        app.kubernetes.io/component: worker-1
        shardwell/role: worker
        shardwell/coordinator: "1"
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
            - --coordinator=shardwell-cluster-1:50052
            - --device=cuda
            - --processes=4
            - --advertise-address=$(POD_IP)
            - "--health-host=0.0.0.0"
            - --health-port=8001
            - --log-format=json
            - --cluster-tls-cert=/secrets/cluster/tls.crt
            - --cluster-tls-key=/secrets/cluster/tls.key
            - --cluster-tls-ca=/secrets/cluster/ca.crt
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
          envFrom:
            - secretRef: {name: "shardwell-s3"}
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
              nvidia.com/gpu: 4
            requests:
              cpu: "8"
              memory: 64Gi
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: models, mountPath: /models}
            - {name: cluster-tls, mountPath: /secrets/cluster, readOnly: true}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: tmp, emptyDir: {}}
        - name: models
          persistentVolumeClaim:
            claimName: "shardwell-models"
        - name: cluster-tls
          secret: {secretName: "shardwell-cluster-tls"}
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 8Gi}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: shardwell
  namespace: "shardwell"
  labels:
    app.kubernetes.io/name: shardwell
    app.kubernetes.io/instance: "shardwell"
    app.kubernetes.io/component: api
spec:
  parentRefs:
    - name: your-gateway
  rules:
    - matches:
        - path: {type: PathPrefix, value: "/v1"}
      backendRefs:
        - {name: shardwell, port: 8000}
      timeouts: {request: "0s"}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  labels:
    app.kubernetes.io/component: monitoring
    app.kubernetes.io/instance: shardwell
    app.kubernetes.io/name: shardwell
  name: shardwell-monitoring
  namespace: shardwell
spec:
  groups:
  - name: shardwell
    rules:
    - alert: ShardwellDown
      annotations:
        summary: The coordinator cannot be scraped.
      expr: absent(up{namespace="shardwell",job="shardwell"} == 1)
      for: 5m
      labels:
        job: shardwell
        namespace: shardwell
        severity: critical
    - alert: ShardwellNotReady
      annotations:
        summary: No group serves {{ $labels.model_name }}. See `shardwell status`.
      expr: shardwell_ready{namespace="shardwell",job="shardwell"} == 0 unless shardwell_sleeping{namespace="shardwell",job="shardwell"}
        == 1
      for: 10m
      labels:
        severity: critical
    - alert: ShardwellGroupDown
      annotations:
        summary: Group {{ $labels.group }} lacks ranks, or they cannot join. See `shardwell
          status`.
      expr: shardwell_group_ready{namespace="shardwell",job="shardwell"} == 0 unless
        ignoring(group) shardwell_sleeping{namespace="shardwell",job="shardwell"} ==
        1
      for: 30m
      labels:
        severity: warning
    - alert: ShardwellGroupBelowSize
      annotations:
        summary: Group {{ $labels.group }} has shrunk to size {{ $value }} for want
          of workers. See `shardwell status`.
      expr: shardwell_group_size{namespace="shardwell",job="shardwell"} < shardwell_group_full_size{namespace="shardwell",job="shardwell"}
      for: 15m
      labels:
        severity: warning
    - alert: ShardwellRanksKeepFailing
      annotations:
        summary: Group {{ $labels.group }} keeps losing ranks. The coordinator's log
          says why.
      expr: increase(shardwell_recoveries_total{namespace="shardwell",job="shardwell"}[30m])
        > 3
      labels:
        severity: warning
    - alert: ShardwellRequestsFail
      annotations:
        summary: '{{ $value | humanizePercentage }} of requests end in an error.'
      expr: sum without (finished_reason) (rate(shardwell_request_success_total{namespace="shardwell",job="shardwell",finished_reason="error"}[5m]))
        / sum without (finished_reason) (rate(shardwell_request_success_total{namespace="shardwell",job="shardwell"}[5m]))
        > 0.01
      for: 5m
      labels:
        severity: critical
    - alert: ShardwellOverloaded
      annotations:
        summary: Requests are refused with 429. Add groups.
      expr: rate(shardwell_requests_refused_total{namespace="shardwell",job="shardwell",cause="overload"}[5m])
        > 0
      for: 5m
      labels:
        severity: warning
    - alert: ShardwellSlowFirstToken
      annotations:
        summary: One request in twenty waits {{ $value | humanizeDuration }} or more
          for a token.
      expr: histogram_quantile(0.95, rate(shardwell_time_to_first_token_seconds_bucket{namespace="shardwell",job="shardwell"}[5m]))
        > 10
      for: 15m
      labels:
        severity: warning
    - alert: ShardwellPoolTooSmall
      annotations:
        summary: Sequences keep giving up their KV pages. Add groups, or lower --max-num-seqs.
      expr: rate(shardwell_num_preemptions_total{namespace="shardwell",job="shardwell"}[5m])
        > 0.1
      for: 15m
      labels:
        severity: warning
    - alert: ShardwellStoreDamaged
      annotations:
        summary: Shards failed verification, and were not used. Run `shardwell cache
          verify`.
      expr: increase(shardwell_store_corrupt_shards_total{namespace="shardwell",job="shardwell"}[1h])
        > 0
      labels:
        severity: warning
    - alert: ShardwellStoreFails
      annotations:
        summary: Rank {{ $labels.rank }} of group {{ $labels.group }} cannot read the
          store. Its log says why.
      expr: rate(shardwell_store_misses_total{namespace="shardwell",job="shardwell",cause="failed"}[10m])
        > 0
      for: 15m
      labels:
        severity: warning
    - alert: ShardwellStoreUnwritable
      annotations:
        summary: Rank {{ $labels.rank }} of group {{ $labels.group }} saves nothing.
          Its log says why.
      expr: rate(shardwell_store_dropped_shards_total{namespace="shardwell",job="shardwell"}[10m])
        > 0 and rate(shardwell_store_saved_shards_total{namespace="shardwell",job="shardwell"}[10m])
        == 0
      for: 15m
      labels:
        severity: warning
  - name: shardwell-release
    rules:
    - alert: ShardwellCoordinatorMissing
      annotations:
        summary: Only {{ $value }} of the 2 coordinators can be scraped.
      expr: count by (namespace, job) (max by (namespace, job, coordinator) (up{namespace="shardwell",job="shardwell"})
        == 1) < 2
      for: 10m
      labels:
        severity: warning
    - expr: sum by (namespace, job, coordinator) (increase(vllm:request_queue_time_seconds_sum{namespace="shardwell",job="shardwell"}[1m]))
        / clamp_min(sum by (namespace, job, coordinator) (increase(vllm:request_queue_time_seconds_count{namespace="shardwell",job="shardwell"}[1m])),
        1)
      record: shardwell:queue_time_seconds:mean1m
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: shardwell-worker
  namespace: "shardwell"
  labels:
    app.kubernetes.io/name: shardwell
    app.kubernetes.io/instance: "shardwell"
    app.kubernetes.io/component: worker
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: shardwell-worker
  minReplicaCount: 2
  maxReplicaCount: 8
  advanced:
    horizontalPodAutoscalerConfig:
      name: shardwell-worker
      behavior:
        scaleDown:
          policies:
          - periodSeconds: 120
            type: Pods
            value: 1
          stabilizationWindowSeconds: 600
        scaleUp:
          policies:
          - periodSeconds: 60
            type: Pods
            value: 1
          stabilizationWindowSeconds: 30
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        ignoreNullValues: "false"
        query: sum(vllm:num_requests_running{namespace="shardwell",job="shardwell",coordinator="0"})
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        threshold: "32"
    - type: prometheus
      metricType: AverageValue
      metadata:
        ignoreNullValues: "false"
        query: sum(vllm:num_requests_waiting{namespace="shardwell",job="shardwell",coordinator="0"})
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        threshold: "4"
    - type: prometheus
      metricType: Value
      metadata:
        ignoreNullValues: "false"
        query: sum(shardwell:queue_time_seconds:mean1m{namespace="shardwell",job="shardwell",coordinator="0"})
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        threshold: "2"
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: shardwell-worker-1
  namespace: "shardwell"
  labels:
    app.kubernetes.io/name: shardwell
    app.kubernetes.io/instance: "shardwell"
    app.kubernetes.io/component: worker-1
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: shardwell-worker-1
  minReplicaCount: 2
  maxReplicaCount: 8
  advanced:
    horizontalPodAutoscalerConfig:
      name: shardwell-worker-1
      behavior:
        scaleDown:
          policies:
          - periodSeconds: 120
            type: Pods
            value: 1
          stabilizationWindowSeconds: 600
        scaleUp:
          policies:
          - periodSeconds: 60
            type: Pods
            value: 1
          stabilizationWindowSeconds: 30
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        ignoreNullValues: "false"
        query: sum(vllm:num_requests_running{namespace="shardwell",job="shardwell",coordinator="1"})
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        threshold: "32"
    - type: prometheus
      metricType: AverageValue
      metadata:
        ignoreNullValues: "false"
        query: sum(vllm:num_requests_waiting{namespace="shardwell",job="shardwell",coordinator="1"})
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        threshold: "4"
    - type: prometheus
      metricType: Value
      metadata:
        ignoreNullValues: "false"
        query: sum(shardwell:queue_time_seconds:mean1m{namespace="shardwell",job="shardwell",coordinator="1"})
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        threshold: "2"
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  labels:
    app.kubernetes.io/component: monitoring
    app.kubernetes.io/instance: shardwell
    app.kubernetes.io/name: shardwell
  name: shardwell-monitoring
  namespace: shardwell
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: shardwell
      app.kubernetes.io/instance: "shardwell"
      app.kubernetes.io/component: api
  endpoints:
    - port: http
      path: /metrics
      interval: 15s
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_label_shardwell_coordinator], targetLabel: coordinator}
