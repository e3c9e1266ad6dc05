apiVersion: v2
name: shardwell
description: Serves a language model across tensor-parallel ranks, with streams that outlive them
type: application
version: 0.1.0
appVersion: 0.1.0
# The coordinator's preStop hook uses the sleep action, which needs Kubernetes 1.30.
kubeVersion: ">=1.30.0-0"
