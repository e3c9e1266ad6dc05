# The chart's settings. docs/kubernetes.md explains them, docs/glossary.md defines terms such as
# rank and group, and deploy/values/ has four complete examples.

# The model is required. It is a Hugging Face name, or a folder under /models on the volume that
# modelCache.existingClaim names.
model: ""
# The device is cuda, cpu-fast, cpu or cpu-bf16, as for --device.
device: cuda
# The number of ranks in a group, which holds one copy of the model.
tensorParallelSize: 1
# The number of groups.
dataParallelSize: 1
# A group that loses a rank and has no spare goes on with as few ranks as this. With 0, it waits for
# a worker instead.
minTensorParallelSize: 0
# Whether the coordinator serves administrative calls, such as that of `shardwell resize`. They need
# the key admin-api-key in the Secret that secrets.keys names.
enableAdminApi: false
# Extra flags for `shardwell coordinator`, as strings, such as ["--max-model-len", "32768"].
args: []
# How long a pod keeps serving after it is told to stop. Its grace period is a minute longer.
shutdownSeconds: 120
# The address on which the pods listen. Use "::" in an IPv6 cluster.
listenAddress: 0.0.0.0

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
  resources:
    requests: {cpu: "2", memory: 2Gi}
  nodeSelector: {}
  # Without these, the coordinator would be replaced only five minutes after its node has failed.
  tolerations:
    - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 20}
    - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 20}
  affinity: {}

workers:
  # The number of ranks in each pod; 0 means tensorParallelSize. A multiple of tensorParallelSize
  # puts several groups in a pod, and a divisor of it spreads a group over several pods.
  ranksPerPod: 0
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
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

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

serviceAccount:
  annotations: {}

networkPolicy:
  enabled: true
  # The peers that may reach ports 8000 and 50051, which must include Prometheus. If the list is
  # empty, anyone may.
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
priorityClassName: ""
# The user and group id of every pod. Set it to null if your cluster assigns its own ids.
userId: 10001
