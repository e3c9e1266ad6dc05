# Written by tools/render-manifests, from deploy/chart.
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: shardwell-dashboard
  namespace: "shardwell"
  labels:
    app.kubernetes.io/name: shardwell
    app.kubernetes.io/instance: "shardwell"
    app.kubernetes.io/component: dashboard
    grafana_dashboard: "1"
data:
  shardwell.json: "{\"panels\":[{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"none\"},\"overrides\":[]},\"gridPos\":{\"h\":4,\"w\":4,\"x\":0,\"y\":0},\"id\":1,\"targets\":[{\"expr\":\"sum(shardwell_group_ready{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"})\",\"legendFormat\":\"ready\",\"refId\":\"A\"}],\"title\":\"Groups that serve\",\"type\":\"stat\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"none\"},\"overrides\":[]},\"gridPos\":{\"h\":4,\"w\":4,\"x\":4,\"y\":0},\"id\":2,\"targets\":[{\"expr\":\"sum(shardwell_spares{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"})\",\"legendFormat\":\"spares\",\"refId\":\"A\"}],\"title\":\"Spares\",\"type\":\"stat\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"none\"},\"overrides\":[]},\"gridPos\":{\"h\":4,\"w\":4,\"x\":8,\"y\":0},\"id\":20,\"targets\":[{\"expr\":\"sum(shardwell_group_size{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"} \\u003c bool shardwell_group_full_size{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"})\",\"legendFormat\":\"shrunk\",\"refId\":\"A\"}],\"title\":\"Groups below their size\",\"type\":\"stat\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"none\"},\"overrides\":[]},\"gridPos\":{\"h\":4,\"w\":4,\"x\":12,\"y\":0},\"id\":21,\"targets\":[{\"expr\":\"sum(shardwell_resizing{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"})\",\"legendFormat\":\"resizing\",\"refId\":\"A\"}],\"title\":\"Resizes in progress\",\"type\":\"stat\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"none\"},\"overrides\":[]},\"gridPos\":{\"h\":4,\"w\":4,\"x\":16,\"y\":0},\"id\":3,\"targets\":[{\"expr\":\"round(sum(increase(shardwell_recoveries_total{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__range])))\",\"legendFormat\":\"in this range\",\"refId\":\"A\"}],\"title\":\"Recoveries\",\"type\":\"stat\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"s\"},\"overrides\":[]},\"gridPos\":{\"h\":4,\"w\":4,\"x\":20,\"y\":0},\"id\":4,\"targets\":[{\"expr\":\"max(shardwell_last_recovery_seconds{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"})\",\"legendFormat\":\"took\",\"refId\":\"A\"}],\"title\":\"Last recovery, slowest group\",\"type\":\"stat\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"short\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":0,\"y\":4},\"id\":5,\"targets\":[{\"expr\":\"sum(rate(shardwell_prompt_tokens_total{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval]))\",\"legendFormat\":\"prompt\",\"refId\":\"A\"},{\"expr\":\"sum(rate(shardwell_generation_tokens_total{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval]))\",\"legendFormat\":\"generated\",\"refId\":\"B\"}],\"title\":\"Tokens a second\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"short\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":8,\"y\":4},\"id\":6,\"targets\":[{\"expr\":\"sum(shardwell_num_requests_running{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"})\",\"legendFormat\":\"running\",\"refId\":\"A\"},{\"expr\":\"sum(shardwell_num_requests_waiting{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"})\",\"legendFormat\":\"waiting\",\"refId\":\"B\"}],\"title\":\"Sequences\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"reqps\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":16,\"y\":4},\"id\":7,\"targets\":[{\"expr\":\"sum by (finished_reason) (rate(shardwell_request_success_total{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval]))\",\"legendFormat\":\"{{finished_reason}}\",\"refId\":\"A\"},{\"expr\":\"sum by (cause) (rate(shardwell_requests_refused_total{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval]))\",\"legendFormat\":\"refused: {{cause}}\",\"refId\":\"B\"}],\"title\":\"How requests end\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"s\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":0,\"y\":12},\"id\":8,\"targets\":[{\"expr\":\"histogram_quantile(0.5, sum by (le) (rate(shardwell_time_to_first_token_seconds_bucket{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval])))\",\"legendFormat\":\"median\",\"refId\":\"A\"},{\"expr\":\"histogram_quantile(0.99, sum by (le) (rate(shardwell_time_to_first_token_seconds_bucket{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval])))\",\"legendFormat\":\"99th percentile\",\"refId\":\"B\"}],\"title\":\"Time to the first token\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"s\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":8,\"y\":12},\"id\":9,\"targets\":[{\"expr\":\"histogram_quantile(0.5, sum by (le) (rate(shardwell_inter_token_latency_seconds_bucket{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval])))\",\"legendFormat\":\"median\",\"refId\":\"A\"},{\"expr\":\"histogram_quantile(0.99, sum by (le) (rate(shardwell_inter_token_latency_seconds_bucket{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval])))\",\"legendFormat\":\"99th percentile\",\"refId\":\"B\"}],\"title\":\"Time between tokens\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"s\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":16,\"y\":12},\"id\":10,\"targets\":[{\"expr\":\"histogram_quantile(0.5, sum by (le) (rate(shardwell_e2e_request_latency_seconds_bucket{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval])))\",\"legendFormat\":\"median\",\"refId\":\"A\"},{\"expr\":\"histogram_quantile(0.99, sum by (le) (rate(shardwell_e2e_request_latency_seconds_bucket{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval])))\",\"legendFormat\":\"99th percentile\",\"refId\":\"B\"}],\"title\":\"Time for a request\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"short\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":0,\"y\":20},\"id\":11,\"targets\":[{\"expr\":\"sum by (state) (shardwell_kv_pages{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"})\",\"legendFormat\":\"{{state}}\",\"refId\":\"A\"}],\"title\":\"KV pages\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"percentunit\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":8,\"y\":20},\"id\":12,\"targets\":[{\"expr\":\"sum by (tier) (rate(shardwell_cache_hit_tokens_total{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval])) / scalar(sum(rate(shardwell_prompt_tokens_total{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval])))\",\"legendFormat\":\"{{tier}}\",\"refId\":\"A\"}],\"title\":\"Prompt tokens from a cache\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"short\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":16,\"y\":20},\"id\":13,\"targets\":[{\"expr\":\"sum(rate(shardwell_num_preemptions_total{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval]))\",\"legendFormat\":\"preemptions\",\"refId\":\"A\"}],\"title\":\"Preemptions a second\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"Bps\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":0,\"y\":28},\"id\":14,\"targets\":[{\"expr\":\"sum(rate(shardwell_store_read_bytes_total{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval]))\",\"legendFormat\":\"read\",\"refId\":\"A\"},{\"expr\":\"sum(rate(shardwell_store_written_bytes_total{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval]))\",\"legendFormat\":\"written\",\"refId\":\"B\"}],\"title\":\"Store traffic\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"short\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":8,\"y\":28},\"id\":15,\"targets\":[{\"expr\":\"sum by (cause) (rate(shardwell_store_misses_total{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval]))\",\"legendFormat\":\"miss: {{cause}}\",\"refId\":\"A\"},{\"expr\":\"sum(rate(shardwell_store_dropped_shards_total{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval]))\",\"legendFormat\":\"dropped\",\"refId\":\"B\"}],\"title\":\"Store misses and dropped saves, a second\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"percentunit\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":16,\"y\":28},\"id\":16,\"targets\":[{\"expr\":\"sum(rate(shardwell_spec_decode_num_accepted_tokens_total{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval])) / sum(rate(shardwell_spec_decode_num_draft_tokens_total{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval]))\",\"legendFormat\":\"accepted\",\"refId\":\"A\"}],\"title\":\"Drafts accepted\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"percentunit\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":0,\"y\":36},\"id\":17,\"targets\":[{\"expr\":\"sum by (coordinator, group) (rate(shardwell_step_seconds_total{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval]))\",\"legendFormat\":\"{{coordinator}} group {{group}}\",\"refId\":\"A\"}],\"title\":\"Time that each group is busy\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"none\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":8,\"y\":36},\"id\":18,\"targets\":[{\"expr\":\"sum by (coordinator, group) (shardwell_group_ranks{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"})\",\"legendFormat\":\"{{coordinator}} group {{group}}\",\"refId\":\"A\"},{\"expr\":\"sum by (coordinator, group) (shardwell_group_full_size{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"})\",\"legendFormat\":\"{{coordinator}} group {{group}}, full size\",\"refId\":\"B\"}],\"title\":\"Ranks of each group\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"short\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":16,\"y\":36},\"id\":19,\"targets\":[{\"expr\":\"sum(rate(shardwell_resumed_tokens_total{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval]))\",\"legendFormat\":\"taken up\",\"refId\":\"A\"},{\"expr\":\"sum(rate(shardwell_recomputed_tokens_total{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval]))\",\"legendFormat\":\"computed again\",\"refId\":\"B\"}],\"title\":\"Tokens of moved streams, a second\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"s\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":0,\"y\":44},\"id\":22,\"targets\":[{\"expr\":\"histogram_quantile(0.5, sum by (le) (rate(shardwell_request_queue_time_seconds_bucket{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval])))\",\"legendFormat\":\"median\",\"refId\":\"A\"},{\"expr\":\"histogram_quantile(0.99, sum by (le) (rate(shardwell_request_queue_time_seconds_bucket{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval])))\",\"legendFormat\":\"99th percentile\",\"refId\":\"B\"}],\"title\":\"Time in the queue\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"none\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":8,\"y\":44},\"id\":23,\"targets\":[{\"expr\":\"sum by (coordinator) (shardwell_group_ready{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"})\",\"legendFormat\":\"{{coordinator}} ready\",\"refId\":\"A\"},{\"expr\":\"count by (coordinator) (shardwell_group_ready{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"})\",\"legendFormat\":\"{{coordinator}} formed\",\"refId\":\"B\"}],\"title\":\"Groups of each coordinator\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"color\":{\"mode\":\"palette-classic\"},\"min\":0,\"unit\":\"short\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":16,\"y\":44},\"id\":24,\"targets\":[{\"expr\":\"sum(rate(shardwell_handed_off_tokens_total{namespace=~\\\"$namespace\\\",job=\\\"$job\\\"}[$__rate_interval]))\",\"legendFormat\":\"handed off\",\"refId\":\"A\"}],\"title\":\"Tokens handed off by prefill groups, a second\",\"type\":\"timeseries\"}],\"refresh\":\"30s\",\"schemaVersion\":39,\"templating\":{\"list\":[{\"label\":\"Source\",\"name\":\"datasource\",\"query\":\"prometheus\",\"type\":\"datasource\"},{\"allValue\":\".*\",\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"includeAll\":true,\"label\":\"Namespace\",\"name\":\"namespace\",\"query\":\"label_values(shardwell_ready, namespace)\",\"refresh\":2,\"type\":\"query\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"label\":\"Server\",\"name\":\"job\",\"query\":\"label_values(shardwell_ready{namespace=~\\\"$namespace\\\"}, job)\",\"refresh\":2,\"type\":\"query\"}]},\"time\":{\"from\":\"now-1h\",\"to\":\"now\"},\"title\":\"shardwell\",\"uid\":\"shardwell\"}"
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  labels:
    app.kubernetes.io/component: monitoring
    app.kubernetes.io/instance: shardwell
    app.kubernetes.io/name: shardwell
  name: shardwell-monitoring
  namespace: shardwell
spec:
  groups:
  - name: shardwell
    rules:
    - alert: ShardwellDown
      annotations:
        summary: The coordinator cannot be scraped.
      expr: absent(up{namespace="shardwell",job="shardwell"} == 1)
      for: 5m
      labels:
        job: shardwell
        namespace: shardwell
        severity: critical
    - alert: ShardwellNotReady
      annotations:
        summary: No group serves {{ $labels.model_name }}. See `shardwell status`.
      expr: shardwell_ready{namespace="shardwell",job="shardwell"} == 0 unless shardwell_sleeping{namespace="shardwell",job="shardwell"}
        == 1
      for: 10m
      labels:
        severity: critical
    - alert: ShardwellGroupDown
      annotations:
        summary: Group {{ $labels.group }} lacks ranks, or they cannot join. See `shardwell
          status`.
      expr: shardwell_group_ready{namespace="shardwell",job="shardwell"} == 0 unless
        ignoring(group) shardwell_sleeping{namespace="shardwell",job="shardwell"} ==
        1
      for: 30m
      labels:
        severity: warning
    - alert: ShardwellGroupBelowSize
      annotations:
        summary: Group {{ $labels.group }} has shrunk to size {{ $value }} for want
          of workers. See `shardwell status`.
      expr: shardwell_group_size{namespace="shardwell",job="shardwell"} < shardwell_group_full_size{namespace="shardwell",job="shardwell"}
      for: 15m
      labels:
        severity: warning
    - alert: ShardwellRanksKeepFailing
      annotations:
        summary: Group {{ $labels.group }} keeps losing ranks. The coordinator's log
          says why.
      expr: increase(shardwell_recoveries_total{namespace="shardwell",job="shardwell"}[30m])
        > 3
      labels:
        severity: warning
    - alert: ShardwellRequestsFail
      annotations:
        summary: '{{ $value | humanizePercentage }} of requests end in an error.'
      expr: sum without (finished_reason) (rate(shardwell_request_success_total{namespace="shardwell",job="shardwell",finished_reason="error"}[5m]))
        / sum without (finished_reason) (rate(shardwell_request_success_total{namespace="shardwell",job="shardwell"}[5m]))
        > 0.01
      for: 5m
      labels:
        severity: critical
    - alert: ShardwellOverloaded
      annotations:
        summary: Requests are refused with 429. Add groups.
      expr: rate(shardwell_requests_refused_total{namespace="shardwell",job="shardwell",cause="overload"}[5m])
        > 0
      for: 5m
      labels:
        severity: warning
    - alert: ShardwellSlowFirstToken
      annotations:
        summary: One request in twenty waits {{ $value | humanizeDuration }} or more
          for a token.
      expr: histogram_quantile(0.95, rate(shardwell_time_to_first_token_seconds_bucket{namespace="shardwell",job="shardwell"}[5m]))
        > 10
      for: 15m
      labels:
        severity: warning
    - alert: ShardwellPoolTooSmall
      annotations:
        summary: Sequences keep giving up their KV pages. Add groups, or lower --max-num-seqs.
      expr: rate(shardwell_num_preemptions_total{namespace="shardwell",job="shardwell"}[5m])
        > 0.1
      for: 15m
      labels:
        severity: warning
    - alert: ShardwellStoreDamaged
      annotations:
        summary: Shards failed verification, and were not used. Run `shardwell cache
          verify`.
      expr: increase(shardwell_store_corrupt_shards_total{namespace="shardwell",job="shardwell"}[1h])
        > 0
      labels:
        severity: warning
    - alert: ShardwellStoreFails
      annotations:
        summary: Rank {{ $labels.rank }} of group {{ $labels.group }} cannot read the
          store. Its log says why.
      expr: rate(shardwell_store_misses_total{namespace="shardwell",job="shardwell",cause="failed"}[10m])
        > 0
      for: 15m
      labels:
        severity: warning
    - alert: ShardwellStoreUnwritable
      annotations:
        summary: Rank {{ $labels.rank }} of group {{ $labels.group }} saves nothing.
          Its log says why.
      expr: rate(shardwell_store_dropped_shards_total{namespace="shardwell",job="shardwell"}[10m])
        > 0 and rate(shardwell_store_saved_shards_total{namespace="shardwell",job="shardwell"}[10m])
        == 0
      for: 15m
      labels:
        severity: warning
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  labels:
    app.kubernetes.io/component: monitoring
    app.kubernetes.io/instance: shardwell
    app.kubernetes.io/name: shardwell
  name: shardwell-monitoring
  namespace: shardwell
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: shardwell
      app.kubernetes.io/instance: "shardwell"
      app.kubernetes.io/component: api
  endpoints:
    - port: http
      path: /metrics
      interval: 15s
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_label_shardwell_coordinator], targetLabel: coordinator}
