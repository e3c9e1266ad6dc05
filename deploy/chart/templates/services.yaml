apiVersion: v1
kind: Service
metadata:
  {{- include "shardwell.metadata" (list . "api") | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "shardwell.roleLabels" (list . "coordinator") | nindent 4 }}
  ports:
    - {name: http, port: 8000, targetPort: http}
    - {name: grpc, port: 50051, targetPort: grpc}
{{- range $number := until (int (include "shardwell.sizes" . | fromYaml).coordinators) }}
{{- $suffix := include "shardwell.suffix" $number }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "shardwell.metadata" (list $ (print "cluster" $suffix)) | nindent 2 }}
spec:
  {{- /* Workers must reach the coordinator before it is ready, since it becomes ready only once they have attached. */}}
  publishNotReadyAddresses: true
  selector:
    {{- include "shardwell.labels" (list $ (print "coordinator" $suffix)) | nindent 4 }}
  ports:
    - {name: cluster, port: 50052, targetPort: cluster}
{{- end }}
