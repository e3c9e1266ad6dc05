{{- define "shardwell.ranksPerPod" -}}
{{ .Values.workers.ranksPerPod | default .Values.tensorParallelSize | int }}
{{- end }}

{{- define "shardwell.workerPods" -}}
{{- $ranks := mul .Values.tensorParallelSize .Values.dataParallelSize -}}
{{ add (div $ranks (include "shardwell.ranksPerPod" .)) .Values.workers.sparePods }}
{{- end }}

{{/* In GiB. Each group may be an eighth of the cap ahead of collection. */}}
{{- define "shardwell.storeRoom" -}}
{{ div (add (mul .Values.store.gibibytes (add 8 .Values.dataParallelSize)) 7) 8 }}Gi
{{- end }}
