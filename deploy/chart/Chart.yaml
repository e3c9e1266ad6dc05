apiVersion: v2
name: shardwell
description: Serves a language model across tensor-parallel ranks, with streams that outlive them
type: application
version: 0.1.0
appVersion: 0.1.0
# For the preStop hook that sleeps without a shell.
kubeVersion: ">=1.30.0-0"
