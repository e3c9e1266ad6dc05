{{- /* Makes the checks of values that values.schema.json cannot express. This file renders nothing. */ -}}
{{- if not .Values.model }}
{{- fail "model is not set; give a hub name, or start from a file in deploy/values/" }}
{{- end }}

{{- $size := int .Values.tensorParallelSize }}
{{- $ranks := mul $size .Values.dataParallelSize }}
{{- $perPod := include "shardwell.ranksPerPod" . | int }}
{{- if and (mod $size $perPod) (mod $perPod $size) }}
{{- fail (printf "workers.ranksPerPod %d must divide tensorParallelSize %d, or be a multiple of it" $perPod $size) }}
{{- end }}
{{- if mod $ranks $perPod }}
{{- fail (printf "workers.ranksPerPod %d must divide the %d ranks of all groups" $perPod $ranks) }}
{{- end }}

{{- if gt (int .Values.minTensorParallelSize) $size }}
{{- fail (printf "minTensorParallelSize %d must not exceed tensorParallelSize %d" (int .Values.minTensorParallelSize) $size) }}
{{- end }}

{{- with .Values.workers.rankPorts }}
{{- if or (not .first) (lt (sub .last .first) 1000) }}
{{- fail "workers.rankPorts needs first and last, at least 1000 apart: every connection of the pod takes one" }}
{{- end }}
{{- end }}

{{- if ne (eq .Values.store.type "s3") (not (empty .Values.store.s3.url)) }}
{{- fail "store.type s3 and store.s3.url go together" }}
{{- end }}
{{- range $key := list "store" "modelCache" }}
{{- $volume := get $.Values $key }}
{{- if and (or $volume.existingClaim $volume.storageClass) (ne $volume.type "volume") }}
{{- fail (printf "%s has a claim or a class, which only %s.type volume uses" $key $key) }}
{{- end }}
{{- end }}

{{- $fixed := "the Services, which have fixed ports" }}
{{- $owned := dict
  "--model" "model" "--device" "device" "--spares" "workers.sparesPerPod or workers.sparePods"
  "--tensor-parallel-size" "tensorParallelSize" "-tp" "tensorParallelSize"
  "--data-parallel-size" "dataParallelSize" "-dp" "dataParallelSize"
  "--min-tensor-parallel-size" "minTensorParallelSize"
  "--enable-admin-api" "enableAdminApi" "--admin-api-key" "secrets.keys"
  "--shutdown-timeout" "shutdownSeconds" "--download-dir" "modelCache"
  "--cache-store" "store.type" "--cache-store-size" "store.gibibytes"
  "--api-key" "secrets.keys" "--ssl-certfile" "secrets.clientTls"
  "--host" "listenAddress" "--ssl-ca-certs" "a gateway, since probes have no client certificate"
  "--port" $fixed "--grpc-port" $fixed "--cluster-port" $fixed }}
{{- range $word := .Values.args }}
{{- $flag := splitList "=" $word | first }}
{{- with get $owned (replace "_" "-" $flag) }}
{{- fail (printf "args has %s, which is the chart's concern; use %s" $flag .) }}
{{- end }}
{{- end }}

{{- $variables := dict
  "HOME" "no other" "HF_HOME" "modelCache" "XDG_CACHE_HOME" "modelCache" "POD_IP" "another name"
  "HF_TOKEN" "secrets.keys" "SHARDWELL_API_KEY" "secrets.keys" "SHARDWELL_CLUSTER_TOKEN" "secrets.keys"
  "SHARDWELL_ADMIN_API_KEY" "secrets.keys"
  "NCCL_SOCKET_IFNAME" "workers.ncclInterface" "NVIDIA_VISIBLE_DEVICES" "workers.ranksPerPod" }}
{{- range $entry := .Values.env }}
{{- with get $variables $entry.name }}
{{- fail (printf "env has %s, which is the chart's concern; use %s" $entry.name .) }}
{{- end }}
{{- end }}
