# Alert rules for drover. Each has a test in tests/apps/alerts.yml.
groups:
  - name: drover
    rules:
      - alert: DroverDown
        expr: up{job="drover"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "drover on {{ $labels.instance }} does not answer."

      - alert: DroverAppDown
        expr: drover_workers_healthy == 0 and drover_workers_wanted > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.app }} has no healthy worker."

      - alert: DroverWorkersMissing
        expr: drover_workers_healthy > 0 and drover_workers_healthy < drover_workers_wanted
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.app }} has only {{ $value }} healthy workers."

      - alert: DroverReleaseRejected
        expr: drover_app_state{state="degraded"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A release of {{ $labels.app }} was rejected, and the old workers still serve."

      - alert: DroverCrashLoop
        expr: >-
          sum without (slot, cause)
          (increase(drover_restarts_total{cause=~"crash|not_ready|hang|health"}[10m])) > 3
        labels: { severity: critical }
        annotations:
          summary: "Workers of {{ $labels.app }} keep failing. See `drover events`."

      - alert: DroverServerErrors
        expr: >-
          sum without (code) (rate(drover_responses_total{code="5xx"}[5m]))
          / sum without (code) (rate(drover_responses_total[5m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Over 5% of the responses of {{ $labels.app }} are 5xx."

      - alert: DroverLoopBlocked
        expr: sum without (slot) (increase(drover_stalls_total[10m])) > 3
        labels: { severity: warning }
        annotations:
          summary: "Workers of {{ $labels.app }} keep stalling. `drover events` has their stacks."

      - alert: DroverLoopSaturated
        expr: max without (slot) (rate(drover_loop_busy_seconds_total[5m])) > 0.85
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "A loop of {{ $labels.app }} is nearly always busy. Run `drover doctor`."

      - alert: DroverPoolSaturated
        expr: rate(drover_pool_wait_seconds_sum[5m]) / rate(drover_pool_wait_seconds_count[5m]) > 0.05
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Work of {{ $labels.app }} waits for the thread pool."

      - alert: DroverAcceptQueueOverflow
        expr: sum without (address) (increase(drover_accept_queue_overflows_total[5m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "The kernel drops connections to {{ $labels.app }} at a full queue."

      - alert: DroverDescriptorsLow
        expr: max without (slot) (drover_open_fds / drover_max_fds) > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A worker of {{ $labels.app }} is running out of descriptors."

      - alert: DroverCpuThrottled
        expr: rate(drover_cpu_throttled_seconds_total[5m]) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The CPU quota on {{ $labels.instance }} holds the workers back."

      - alert: DroverMemoryNearLimit
        expr: drover_memory_used_bytes / (drover_memory_limit_bytes > 0) > 0.9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Memory on {{ $labels.instance }} is near the limit of its cgroup."

      - alert: DroverLogsDropped
        expr: increase(drover_log_dropped_lines_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Log lines on {{ $labels.instance }} are being lost. Is the disk full?"
