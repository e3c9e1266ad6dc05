# A Prometheus rule file. The chart narrows the job to its own release.
groups:
  - name: shardwell
    rules:
      - alert: ShardwellDown
        expr: absent(up{job="shardwell"} == 1)
        for: 5m
        labels: {severity: critical, job: shardwell}
        annotations:
          summary: The coordinator cannot be scraped.
      - alert: ShardwellNotReady
        expr: shardwell_ready{job="shardwell"} == 0 unless shardwell_sleeping{job="shardwell"} == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No group serves {{ $labels.model_name }}. See `shardwell status`.
      - alert: ShardwellGroupDown
        expr: shardwell_group_ready{job="shardwell"} == 0 unless ignoring(group) shardwell_sleeping{job="shardwell"} == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Group {{ $labels.group }} lacks ranks, or they cannot join. See `shardwell status`.
      - alert: ShardwellGroupBelowSize
        expr: shardwell_group_size{job="shardwell"} < shardwell_group_full_size{job="shardwell"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Group {{ $labels.group }} has shrunk to size {{ $value }} for want of workers. See `shardwell status`.
      - alert: ShardwellRanksKeepFailing
        expr: increase(shardwell_recoveries_total{job="shardwell"}[30m]) > 3
        labels: {severity: warning}
        annotations:
          summary: Group {{ $labels.group }} keeps losing ranks. The coordinator's log says why.
      - alert: ShardwellRequestsFail
        expr: >-
          sum without (finished_reason)
          (rate(shardwell_request_success_total{job="shardwell",finished_reason="error"}[5m]))
          / sum without (finished_reason)
          (rate(shardwell_request_success_total{job="shardwell"}[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests end in an error."
      - alert: ShardwellOverloaded
        expr: rate(shardwell_requests_refused_total{job="shardwell",cause="overload"}[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Requests are refused with 429. Add groups.
      - alert: ShardwellSlowFirstToken
        expr: >-
          histogram_quantile(0.95,
          rate(shardwell_time_to_first_token_seconds_bucket{job="shardwell"}[5m])) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One request in twenty waits {{ $value | humanizeDuration }} or more for a token.
      - alert: ShardwellPoolTooSmall
        expr: rate(shardwell_num_preemptions_total{job="shardwell"}[5m]) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Sequences keep giving up their KV pages. Add groups, or lower --max-num-seqs.
      - alert: ShardwellStoreDamaged
        expr: increase(shardwell_store_corrupt_shards_total{job="shardwell"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: Shards failed verification, and were not used. Run `shardwell cache verify`.
      - alert: ShardwellStoreFails
        expr: rate(shardwell_store_misses_total{job="shardwell",cause="failed"}[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Rank {{ $labels.rank }} of group {{ $labels.group }} cannot read the store. Its log says why.
      - alert: ShardwellStoreUnwritable
        expr: >-
          rate(shardwell_store_dropped_shards_total{job="shardwell"}[10m]) > 0
          and rate(shardwell_store_saved_shards_total{job="shardwell"}[10m]) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Rank {{ $labels.rank }} of group {{ $labels.group }} saves nothing. Its log says why.
