{{- /* This file and size-checks.yaml make the checks that values.schema.json cannot express, and render nothing. */ -}}
{{- if not .Values.model }}
{{- fail "model is not set; give a hub name, or start from a file in deploy/values/" }}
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

{{- $coordinators := .Values.coordinator.replicas | default 1 | int }}
{{- if and (gt $coordinators 1) (not (has .Values.store.type (list "volume" "s3"))) }}
{{- fail "several coordinators need one store, or each would compute again what the others have cached; set store.type to volume or s3" }}
{{- end }}
{{- if and (gt $coordinators 1) (gt (include "shardwell.name" . | len) 48) }}
{{- fail (printf "the name %s is too long for several coordinators, which allow 48 characters; shorten the release's" (include "shardwell.name" .)) }}
{{- end }}
{{- if ge (include "shardwell.updating" . | int) $coordinators }}
{{- fail (printf "coordinator.updating must be all, or a coordinator's number from 0 to %d" (sub $coordinators 1)) }}
{{- end }}

{{- with (.Values.autoscaling).type }}
{{- if not $.Values.monitoring.enabled }}
{{- fail "autoscaling needs monitoring.enabled, which gives Prometheus the series to scale on" }}
{{- end }}
{{- if not (include "shardwell.scalingMetrics" $ | trim) }}
{{- fail "autoscaling needs one of runningPerGroup, waitingPerGroup and queueSeconds above 0" }}
{{- end }}
{{- if and (eq . "keda") (not ($.Values.autoscaling.keda).prometheusUrl) }}
{{- fail "autoscaling.type keda needs autoscaling.keda.prometheusUrl" }}
{{- end }}
{{- end }}

{{- if and (.Values.ingress).enabled (not .Values.ingress.hosts) }}
{{- fail "ingress.enabled needs ingress.hosts" }}
{{- end }}
{{- if and (.Values.httpRoute).enabled (not .Values.httpRoute.parentRefs) }}
{{- fail "httpRoute.enabled needs httpRoute.parentRefs, which name the Gateway" }}
{{- end }}

{{- $ours := include "shardwell.labels" (list . "any") | fromYaml }}
{{- range $labels := list .Values.podLabels .Values.coordinator.podLabels .Values.workers.podLabels }}
{{- range $key, $_ := $labels }}
{{- if or (hasKey $ours $key) (hasPrefix "shardwell/" $key) }}
{{- fail (printf "podLabels has %s, by which the chart selects its pods; use another label" $key) }}
{{- end }}
{{- end }}
{{- end }}

{{- $fixed := "the Services, which have fixed ports" }}
{{- $owned := dict
  "--model" "model" "--device" "device" "--spares" "workers.sparesPerPod or workers.sparePods"
  "--tensor-parallel-size" "tensorParallelSize" "-tp" "tensorParallelSize"
  "--data-parallel-size" "dataParallelSize" "-dp" "dataParallelSize"
  "--max-data-parallel-size" "maxDataParallelSize" "--prefill-groups" "prefill.groups"
  "--prefill-tensor-parallel-size" "prefill.tensorParallelSize" "--prefill-min-tokens" "prefill.minTokens"
  "--min-tensor-parallel-size" "minTensorParallelSize"
  "--enable-admin-api" "enableAdminApi" "--admin-api-key" "secrets.keys"
  "--shutdown-timeout" "shutdownSeconds" "--download-dir" "modelCache"
  "--cache-store" "store.type" "--cache-store-size" "store.gibibytes"
  "--api-key" "secrets.keys" "--ssl-certfile" "secrets.clientTls"
  "--host" "listenAddress" "--ssl-ca-certs" "a gateway, since probes have no client certificate"
  "--port" $fixed "--grpc-port" $fixed "--cluster-port" $fixed }}
{{- if .Values.otlpTracesEndpoint }}
{{- $_ := set $owned "--otlp-traces-endpoint" "otlpTracesEndpoint" }}
{{- end }}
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
