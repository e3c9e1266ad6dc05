# Two groups, each in a pod of 4 GPUs, and a spare pod. The pods are spread over nodes, and share an
# S3 bucket.
model: Qwen/Qwen3-32B
tensorParallelSize: 4
dataParallelSize: 2
# The spare pod stands in for either of these two groups. More can be added with no restart.
minDataParallelSize: 2
# With this flag, a stream that moves to another pod continues with exactly the same tokens.
args: ["--deterministic"]
secrets:
  clusterTls: shardwell-cluster-tls
workers:
  sparePods: 1
  resources:
    requests: {cpu: "8", memory: 64Gi, ephemeral-storage: 80Gi}
modelCache:
  size: 80Gi
store:
  type: s3
  gibibytes: 2000
  s3:
    url: s3://your-bucket/shardwell
    secret: shardwell-s3
