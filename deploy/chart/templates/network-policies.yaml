{{- if .Values.networkPolicy.enabled }}
{{- range $number := until (int (include "shardwell.sizes" . | fromYaml).coordinators) }}
{{- $suffix := include "shardwell.suffix" $number }}
{{- $workers := include "shardwell.labels" (list $ (print "worker" $suffix)) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "shardwell.metadata" (list $ (print "coordinator" $suffix)) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "shardwell.labels" (list $ (print "coordinator" $suffix)) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8000}, {port: 50051}]
      {{- with $.Values.networkPolicy.clients }}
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
  {{- include "shardwell.metadata" (list $ (print "worker" $suffix)) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- $workers | nindent 6 }}
  policyTypes: [Ingress]
  {{- /* Workers fetch KV blocks from each other, and NCCL connects them, on free ports. NCCL has no other protection. */}}
  ingress:
    - from:
        - podSelector:
            matchLabels:
              {{- $workers | nindent 14 }}
      {{- with $.Values.workers.rankPorts }}
      ports: [{port: {{ int .first }}, endPort: {{ int .last }}}]
      {{- end }}
{{- end }}
{{- end }}
