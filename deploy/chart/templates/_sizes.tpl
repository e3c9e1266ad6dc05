{{/*
The numbers that follow from the values, as YAML. All but `coordinators` are for one coordinator.

  fewest, most     The range in which the number of groups may change. Neither may depend on
                   dataParallelSize where that can be avoided, since they are the coordinator's flags.
  fixedBy          If set, the reason why the number of groups cannot follow the number of pods.
  podsPerReplica   The pods that one replica of the workers' Deployment or LeaderWorkerSet has.
*/}}
{{- define "shardwell.sizes" -}}
{{- $workers := .Values.workers -}}
{{- $size := int .Values.tensorParallelSize -}}
{{- $groups := int .Values.dataParallelSize -}}
{{- $prefillGroups := int (.Values.prefill).groups -}}
{{- $prefillSize := and $prefillGroups (.Values.prefill).tensorParallelSize | default $size | int -}}
{{- $perPod := $workers.ranksPerPod | default (min $size $prefillSize) | int -}}
{{- $spans := lt $perPod (max $size $prefillSize) -}}

{{- /* The coordinator keeps a fixed number of spares, and forms groups from all others that it can. */ -}}
{{- $fixedBy := "" -}}
{{- if and $workers.sparesPerPod (or $spans $workers.sparePods (ge (int $workers.sparesPerPod) (min $size $prefillSize))) -}}
{{- $fixedBy = "the coordinator would form groups from workers.sparesPerPod" -}}
{{- else if and (ne $size $prefillSize) (gt $perPod (min $size $prefillSize)) -}}
{{- $fixedBy = "groups of two sizes share a pod" -}}
{{- end -}}

{{- /* A spare pod stands in only for a group that must exist. */ -}}
{{- $fewest := max (add1 $prefillGroups) (div $perPod $size) -}}
{{- if or $fixedBy $workers.sparePods (.Values.autoscaling).type -}}
{{- $fewest = $groups -}}
{{- end -}}
coordinators: {{ .Values.coordinator.replicas | default 1 | int }}
prefillGroups: {{ $prefillGroups }}
prefillSize: {{ $prefillSize }}
ranksPerPod: {{ $perPod }}
spans: {{ $spans }}
fixedBy: {{ quote $fixedBy }}
fewest: {{ .Values.minDataParallelSize | default $fewest | int }}
most: {{ .Values.maxDataParallelSize | default (max $groups 64) | int }}
podsPerReplica: {{ $workers.leaderWorkerSet | default false | ternary (div $size $perPod | max 1) 1 }}
{{- end }}

{{/* shardwell.ranks and shardwell.replicas each take a list of the root context and a number of groups. */}}
{{- define "shardwell.ranks" -}}
{{- $sizes := include "shardwell.sizes" (first .) | fromYaml -}}
{{- $others := sub (last .) $sizes.prefillGroups -}}
{{ add (mul $sizes.prefillGroups $sizes.prefillSize) (mul $others (first .).Values.tensorParallelSize) }}
{{- end }}

{{- define "shardwell.replicas" -}}
{{- $sizes := include "shardwell.sizes" (first .) | fromYaml -}}
{{- $pods := add (div (include "shardwell.ranks" .) $sizes.ranksPerPod) (first .).Values.workers.sparePods -}}
{{ div $pods $sizes.podsPerReplica }}
{{- end }}

{{/*
The value of --cache-store-size. Each group that writes to a volume may exceed that limit by an eighth, so the limit
leaves that much of the volume free. Unless the values limit the number of groups, it leaves room for one of each
coordinator, so that the flag does not change with their number.
*/}}
{{- define "shardwell.storeCap" -}}
{{- $sizes := include "shardwell.sizes" . | fromYaml -}}
{{- $inPod := div $sizes.ranksPerPod (min .Values.tensorParallelSize $sizes.prefillSize) | max 1 -}}
{{- $ofCoordinator := .Values.maxDataParallelSize | default (empty $sizes.fixedBy | ternary 1 .Values.dataParallelSize) -}}
{{- $onVolume := mul $sizes.coordinators $ofCoordinator -}}
{{- $groups := get (dict "volume" $onVolume "pod" $inPod) .Values.store.type | default 0 -}}
{{ div (mul .Values.store.gibibytes 1024 8) (add 8 $groups) }}MiB
{{- end }}
