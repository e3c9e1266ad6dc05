apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "shardwell.metadata" (list . "account") | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
