# The chart's settings. docs/kubernetes.md explains them, docs/glossary.md defines terms such as
# rank and group, and deploy/values/ has complete examples.

# The model is required. It is a Hugging Face name, or a folder under /models on the volume that
# modelCache.existingClaim names.
model: ""
# The device is cuda, cpu-fast, cpu or cpu-bf16, as for --device.
device: cuda
# The number of ranks in a group, which holds one copy of the model.
tensorParallelSize: 1
# The number of groups of each coordinator. It decides how many worker pods there are, unless an
# autoscaler does.
dataParallelSize: 1
# The fewest and the most groups that a coordinator forms from the worker pods that it finds. Within
# this range, the number of groups changes with no restart. With 0, the fewest is that of one pod,
# or dataParallelSize if there are spare pods or an autoscaler. With 0, the most is 64.
minDataParallelSize: 0
maxDataParallelSize: 0
# A group that loses a rank and has no spare goes on with as few ranks as this. With 0, it waits for
# a worker instead.
minTensorParallelSize: 0
# Whether the coordinator serves administrative calls, which resize it and load adapters or weights.
# They need the key admin-api-key in the Secret that secrets.keys names.
enableAdminApi: false
# Extra flags for `shardwell coordinator`, as strings, such as ["--max-model-len", "32768"].
args: []
# How long a pod keeps serving after it is told to stop. Its grace period is a minute longer.
shutdownSeconds: 120
# The address on which the pods listen. Use "::" in an IPv6 cluster.
listenAddress: 0.0.0.0
# The OpenTelemetry receiver to which coordinators send traces, such as grpc://collector:4317.
otlpTracesEndpoint: ""

# Groups that only compute long prompts, and hand their KV to the other groups.
prefill:
  # How many of the dataParallelSize groups those are.
  groups: 0
  # The number of ranks in each; 0 means tensorParallelSize.
  tensorParallelSize: 0
  # The shortest prompt that goes to them; 0 means the default of --prefill-min-tokens.
  minTokens: 0

image:
  # The repository to which you pushed the image that deploy/Dockerfile builds.
  repository: shardwell
  # If empty, the tag is the chart's appVersion plus -cuda or -cpu. Give each build a new tag.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The names of Secrets that you create. The chart contains no secret itself.
secrets:
  # This Secret has the keys cluster-token and api-key, hf-token for a gated model, and
  # admin-api-key for enableAdminApi.
  keys: shardwell
  # Turn this off only if a gateway in front of the server authenticates clients.
  requireApiKey: true
  # A Secret with tls.crt, tls.key and ca.crt turns on mutual TLS between coordinator and workers.
  clusterTls: ""
  # A Secret with tls.crt and tls.key turns on TLS for clients. Monitoring also needs ca.crt in it.
  clientTls: ""

coordinator:
  # The number of coordinators. Each has workers of its own, and all share the Service and the store.
  replicas: 1
  # With several, an upgrade replaces the pods of only one coordinator: the one with this number,
  # counted from 0, or by default the last. With "all", it replaces them together, and has a gap.
  updating: null
  resources:
    requests: {cpu: "2", memory: 2Gi}
  nodeSelector: {}
  # Without these, the coordinator would be replaced only five minutes after its node has failed.
  tolerations:
    - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 20}
    - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 20}
  affinity: {}
  # These add to, or override, the settings for every pod at the end of this file.
  podAnnotations: {}
  podLabels: {}
  podSecurityContext: {}
  securityContext: {}
  initContainers: []
  schedulerName: ""

workers:
  # The number of ranks in each pod; 0 means tensorParallelSize. A multiple of tensorParallelSize
  # puts several groups in a pod, and a divisor of it spreads a group over several pods.
  ranksPerPod: 0
  # Whether groups that span pods are the replicas of a LeaderWorkerSet, which adds, removes and
  # updates whole groups. It needs that project's controller.
  leaderWorkerSet: false
  # The number of spare workers in each pod. Each has a GPU, and takes over a rank whose GPU fails.
  sparesPerPod: 0
  # The number of spare pods, which take over from a lost pod.
  sparePods: 0
  # The number of pods that an update may add before it removes any. They need free GPUs.
  maxSurge: 0
  # With device: cuda, the pod requests one unit of this resource for each of its workers.
  gpuResource: nvidia.com/gpu
  resources: {}
  # The size of /dev/shm, which counts as the pod's memory as it fills.
  sharedMemory: 8Gi
  # The pod's network interface through which NCCL reaches the other ranks.
  ncclInterface: eth0
  # A range such as {first: 50000, last: 59999} limits the ranks to those TCP ports, and the network
  # policy then opens only those.
  rankPorts: {}
  runtimeClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  # These add to, or override, the settings for every pod at the end of this file.
  podAnnotations: {}
  podLabels: {}
  podSecurityContext: {}
  securityContext: {}
  initContainers: []
  schedulerName: ""

# An autoscaler for each coordinator's workers. It needs maxDataParallelSize and monitoring.enabled.
autoscaling:
  # With "hpa", it is a HorizontalPodAutoscaler, which needs an adapter for external metrics. With
  # "keda", it is a ScaledObject. If this is empty, there is none.
  type: ""
  # It runs enough groups to keep each of these at or below its target. A target of 0 is left out.
  # The first two count sequences, and the third is the mean time in the queue over the last minute.
  runningPerGroup: 32
  waitingPerGroup: 4
  queueSeconds: 2
  # This has the same form as in a HorizontalPodAutoscaler. The defaults are slow, because a new
  # group takes minutes to load.
  behavior:
    scaleUp:
      stabilizationWindowSeconds: 30
      policies: [{type: Pods, value: 1, periodSeconds: 60}]
    scaleDown:
      stabilizationWindowSeconds: 600
      policies: [{type: Pods, value: 1, periodSeconds: 120}]
  keda:
    # The address of the Prometheus that scrapes the coordinators.
    prometheusUrl: ""
    # More metadata for each trigger, such as authModes, and the TriggerAuthentication to use.
    metadata: {}
    authenticationRef: {}

# Where downloaded models, and the hashes of their weights, are kept.
modelCache:
  # With "pod", each pod downloads to its node's disk. With "volume", all pods share one claim.
  type: pod
  size: 200Gi
  # For a volume, name a claim of your own, or else the class of the claim that the chart creates.
  existingClaim: ""
  storageClass: ""

# Where the prompt cache is stored.
store:
  # All pods share a "volume" (ReadWriteMany) or an "s3" bucket. A "pod" store is lost with its pod,
  # and "none" turns the store off.
  type: pod
  # The space for the store. The least recently used blocks are deleted before it is full.
  gibibytes: 10
  existingClaim: ""
  storageClass: ""
  s3:
    # The location, as s3://BUCKET/PREFIX.
    url: ""
    # The name of a Secret that has AWS_* variables. To use a role instead, leave this empty and
    # annotate the service account.
    secret: ""

service:
  type: ClusterIP
  annotations: {}

# An Ingress for the Service's HTTP port.
ingress:
  enabled: false
  className: ""
  annotations: {}
  hosts: []
  # A Secret with a certificate for the hosts turns on TLS.
  tlsSecret: ""
  # The prefixes of the paths to serve. "/" adds the status page, but also /metrics, which needs no key.
  # /v1 includes the two administrative calls for adapters, which need the admin key.
  paths: [/v1]

# An HTTPRoute of the Gateway API for the Service's HTTP port.
httpRoute:
  enabled: false
  # The Gateways to attach to, such as [{name: public, namespace: gateways}].
  parentRefs: []
  annotations: {}
  hostnames: []
  paths: [/v1]
  # The longest that a request may take. "0s" sets no limit, and "" leaves the Gateway's own.
  timeout: 0s

serviceAccount:
  annotations: {}

networkPolicy:
  enabled: true
  # The peers that may reach ports 8000 and 50051, which must include Prometheus and any ingress
  # controller or Gateway. If the list is empty, anyone may.
  clients: []

# This adds a ServiceMonitor and alert rules, which need the Prometheus Operator, and a Grafana
# dashboard.
monitoring:
  enabled: false
  # The labels by which your Prometheus selects ServiceMonitors and rules.
  labels: {}

# These settings apply to every pod, and have the same form as in a pod's own spec.
env: []
volumes: []
volumeMounts: []
podAnnotations: {}
podLabels: {}
priorityClassName: ""
schedulerName: ""
# These two are laid over the chart's own security contexts, which pass the restricted profile. The
# first is the pod's, and the second its container's.
podSecurityContext: {}
securityContext: {}
# An init container that has no securityContext gets that of the main container.
initContainers: []
# The user and group id of every pod. Set it to null if your cluster assigns its own ids.
userId: 10001
