{{- define "shardwell.ranksPerPod" -}}
{{ .Values.workers.ranksPerPod | default .Values.tensorParallelSize | int }}
{{- end }}

{{- define "shardwell.workerPods" -}}
{{- $ranks := mul .Values.tensorParallelSize .Values.dataParallelSize -}}
{{ add (div $ranks (include "shardwell.ranksPerPod" .)) .Values.workers.sparePods }}
{{- end }}

{{/* The value of --cache-store-size. Each group that writes to a volume may exceed that limit by an eighth, so the limit leaves that much of the volume free. */}}
{{- define "shardwell.storeCap" -}}
{{- $inPod := div (include "shardwell.ranksPerPod" .) .Values.tensorParallelSize | max 1 -}}
{{- $groups := get (dict "volume" .Values.dataParallelSize "pod" $inPod) .Values.store.type | default 0 -}}
{{ div (mul .Values.store.gibibytes 1024 8) (add 8 $groups) }}MiB
{{- end }}
