{{- $sizes := dict "models" .Values.modelCache.size "store" (printf "%dGi" (int .Values.store.gibibytes)) }}
{{- range $component, $volume := dict "models" .Values.modelCache "store" .Values.store }}
{{- if and (eq $volume.type "volume") (not $volume.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "shardwell.metadata" (list $ $component) | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteMany]
  {{- with $volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ get $sizes $component }}}
{{- end }}
{{- end }}
