{{- if .Values.networkPolicy.enabled -}}
{{- $workers := include "shardwell.labels" (list . "worker") -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "shardwell.metadata" (list . "coordinator") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "shardwell.labels" (list . "coordinator") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8000}, {port: 50051}]
      {{- with .Values.networkPolicy.clients }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    - ports: [{port: 50052}]
      from:
        - podSelector:
            matchLabels:
              {{- $workers | nindent 14 }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "shardwell.metadata" (list . "worker") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- $workers | nindent 6 }}
  policyTypes: [Ingress]
  {{- /* This policy is the only protection for NCCL, which has no authentication. */}}
  ingress:
    - from:
        - podSelector:
            matchLabels:
              {{- $workers | nindent 14 }}
      {{- with .Values.workers.rankPorts }}
      ports: [{port: {{ int .first }}, endPort: {{ int .last }}}]
      {{- end }}
{{- end }}
