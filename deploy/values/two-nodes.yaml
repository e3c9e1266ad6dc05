# One group of 16 ranks, for a model that does not fit the 8 GPUs of one node.
model: zai-org/GLM-4.5
tensorParallelSize: 16
args: ["--load-timeout", "1h", "--recovery-timeout", "30m"]
secrets:
  clusterTls: shardwell-cluster-tls
workers:
  ranksPerPod: 8
  ncclInterface: eth0
  rankPorts: {first: 50000, last: 59999}
  resources:
    requests: {cpu: "16", memory: 128Gi}
modelCache:
  type: volume
  size: 1Ti
store:
  type: volume
  gibibytes: 1000
