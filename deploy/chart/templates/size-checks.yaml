{{- /* Checks that the groups fit the pods, however many groups there may be. This file renders nothing. */ -}}
{{- $sizes := include "shardwell.sizes" . | fromYaml }}
{{- $size := int .Values.tensorParallelSize }}
{{- $groups := int .Values.dataParallelSize }}
{{- $perPod := int $sizes.ranksPerPod }}
{{- $prefillSize := int $sizes.prefillSize }}
{{- $fewest := int $sizes.fewest }}
{{- $autoscaled := (.Values.autoscaling).type }}

{{- if gt (int .Values.minTensorParallelSize) (min $size $prefillSize) }}
{{- $setting := lt $prefillSize $size | ternary "prefill.tensorParallelSize" "tensorParallelSize" }}
{{- fail (printf "minTensorParallelSize %d must not exceed %s %d" (int .Values.minTensorParallelSize) $setting (min $size $prefillSize)) }}
{{- end }}

{{- if and (not $sizes.prefillGroups) (or (.Values.prefill).tensorParallelSize (.Values.prefill).minTokens) }}
{{- fail "prefill.tensorParallelSize and prefill.minTokens need prefill.groups" }}
{{- end }}
{{- if le (min $groups $fewest) (int $sizes.prefillGroups) }}
{{- fail (printf "dataParallelSize and minDataParallelSize count the prefill groups too, so they must exceed prefill.groups %d" (int $sizes.prefillGroups)) }}
{{- end }}

{{- if and $sizes.fixedBy (or .Values.minDataParallelSize .Values.maxDataParallelSize $autoscaled) }}
{{- fail (printf "minDataParallelSize, maxDataParallelSize and autoscaling cannot be used, since %s" $sizes.fixedBy) }}
{{- end }}
{{- if and $autoscaled (not .Values.maxDataParallelSize) }}
{{- fail "autoscaling needs maxDataParallelSize" }}
{{- end }}
{{- if gt $fewest (int $sizes.most) }}
{{- fail (printf "maxDataParallelSize %d is below the %d groups that must exist" (int $sizes.most) $fewest) }}
{{- end }}
{{- if and (not $autoscaled) (or (lt $groups $fewest) (gt $groups (int $sizes.most))) (or .Values.minDataParallelSize .Values.maxDataParallelSize) }}
{{- fail (printf "dataParallelSize %d must be from minDataParallelSize %d to maxDataParallelSize %d" $groups $fewest (int $sizes.most)) }}
{{- end }}

{{- if ne $size $prefillSize }}
{{- if and (or (mod $size $perPod) (mod $prefillSize $perPod)) (ne $perPod (include "shardwell.ranks" (list . $groups) | int)) }}
{{- fail (printf "workers.ranksPerPod %d must divide both tensorParallelSize %d and prefill.tensorParallelSize %d, or be the number of all ranks" $perPod $size $prefillSize) }}
{{- end }}
{{- if or $autoscaled .Values.workers.leaderWorkerSet }}
{{- fail "autoscaling and workers.leaderWorkerSet need groups of one size; leave out prefill.tensorParallelSize" }}
{{- end }}
{{- else if and (mod $size $perPod) (mod $perPod $size) }}
{{- fail (printf "workers.ranksPerPod %d must divide tensorParallelSize %d, or be a multiple of it" $perPod $size) }}
{{- end }}
{{- range $count := empty $autoscaled | ternary (list $groups) (list $fewest $sizes.most) }}
{{- $ranks := include "shardwell.ranks" (list $ $count) | int }}
{{- if mod $ranks $perPod }}
{{- fail (printf "workers.ranksPerPod %d must divide the %d ranks of all %d groups" $perPod $ranks (int $count)) }}
{{- end }}
{{- end }}

{{- if .Values.workers.leaderWorkerSet }}
{{- if not $sizes.spans }}
{{- fail (printf "workers.leaderWorkerSet is for groups that span pods; set workers.ranksPerPod below tensorParallelSize %d" $size) }}
{{- end }}
{{- if mod .Values.workers.sparePods $sizes.podsPerReplica }}
{{- fail (printf "workers.sparePods must be a multiple of the %d pods of a group, since a LeaderWorkerSet has only whole groups" (int $sizes.podsPerReplica)) }}
{{- end }}
{{- /* Its StatefulSets put their names, which end in "-worker-63-1023", and a hash of 11 characters in one label. */}}
{{- if gt (include "shardwell.name" . | len) 37 }}
{{- fail (printf "the name %s is too long for workers.leaderWorkerSet, which allows 37 characters; shorten the release's" (include "shardwell.name" .)) }}
{{- end }}
{{- else if and $autoscaled $sizes.spans }}
{{- fail "an autoscaler would add and remove parts of groups that span pods; set workers.leaderWorkerSet" }}
{{- end }}
