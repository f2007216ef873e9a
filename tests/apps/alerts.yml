# For `promtool test rules`. Each alert must fire for the instance "bad", and not for "good".
rule_files:
  - ../../conf/alerts.yml

tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="drover",instance="bad"}', values: 0x30 }
      - { series: 'up{job="drover",instance="good"}', values: 1x30 }
    alert_rule_test:
      - eval_time: 20m
        alertname: DroverDown
        exp_alerts:
          - exp_labels: { severity: critical, instance: bad, job: drover }
            exp_annotations: { summary: "drover on bad does not answer." }

  - interval: 1m
    input_series:
      - { series: 'drover_workers_healthy{instance="bad",app="web"}', values: 0x30 }
      - { series: 'drover_workers_wanted{instance="bad",app="web"}', values: 1x30 }
      - { series: 'drover_workers_healthy{instance="good",app="web"}', values: 0x30 }
      - { series: 'drover_workers_wanted{instance="good",app="web"}', values: 0x30 }
    alert_rule_test:
      - eval_time: 20m
        alertname: DroverAppDown
        exp_alerts:
          - exp_labels: { severity: critical, instance: bad, app: web }
            exp_annotations: { summary: "web has no healthy worker." }

  - interval: 1m
    input_series:
      - { series: 'drover_workers_healthy{instance="bad",app="web"}', values: 3x30 }
      - { series: 'drover_workers_wanted{instance="bad",app="web"}', values: 4x30 }
      - { series: 'drover_workers_healthy{instance="good",app="web"}', values: 4x30 }
      - { series: 'drover_workers_wanted{instance="good",app="web"}', values: 4x30 }
    alert_rule_test:
      - eval_time: 20m
        alertname: DroverWorkersMissing
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad, app: web }
            exp_annotations: { summary: "web has only 3 healthy workers." }

  - interval: 1m
    input_series:
      - { series: 'drover_app_state{instance="bad",app="web",state="degraded"}', values: 1x30 }
      - { series: 'drover_app_state{instance="good",app="web",state="degraded"}', values: 0x30 }
    alert_rule_test:
      - eval_time: 20m
        alertname: DroverReleaseRejected
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad, app: web, state: degraded }
            exp_annotations: { summary: "A release of web was rejected, and the old workers still serve." }

  - interval: 1m
    input_series:
      - { series: 'drover_restarts_total{instance="bad",app="web",slot="0",cause="crash"}', values: 0+1x30 }
      - { series: 'drover_restarts_total{instance="bad",app="web",slot="0",cause="reload"}', values: 0x30 }
      - { series: 'drover_restarts_total{instance="good",app="web",slot="0",cause="crash"}', values: 1x30 }
      - { series: 'drover_restarts_total{instance="good",app="web",slot="0",cause="reload"}', values: 0+1x30 }
    alert_rule_test:
      - eval_time: 20m
        alertname: DroverCrashLoop
        exp_alerts:
          - exp_labels: { severity: critical, instance: bad, app: web }
            exp_annotations: { summary: "Workers of web keep failing. See `drover events`." }

  - interval: 1m
    input_series:
      - { series: 'drover_responses_total{instance="bad",app="web",code="5xx"}', values: 0+10x30 }
      - { series: 'drover_responses_total{instance="bad",app="web",code="2xx"}', values: 0+90x30 }
      - { series: 'drover_responses_total{instance="good",app="web",code="5xx"}', values: 0+1x30 }
      - { series: 'drover_responses_total{instance="good",app="web",code="2xx"}', values: 0+99x30 }
    alert_rule_test:
      - eval_time: 20m
        alertname: DroverServerErrors
        exp_alerts:
          - exp_labels: { severity: critical, instance: bad, app: web }
            exp_annotations: { summary: "Over 5% of the responses of web are 5xx." }

  - interval: 1m
    input_series:
      - { series: 'drover_stalls_total{instance="bad",app="web",slot="0"}', values: 0+1x30 }
      - { series: 'drover_stalls_total{instance="good",app="web",slot="0"}', values: 9x30 }
    alert_rule_test:
      - eval_time: 20m
        alertname: DroverLoopBlocked
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad, app: web }
            exp_annotations: { summary: "Workers of web keep stalling. `drover events` has their stacks." }

  - interval: 1m
    input_series:
      - { series: 'drover_loop_busy_seconds_total{instance="bad",app="web",slot="0"}', values: 0+57x30 }
      - { series: 'drover_loop_busy_seconds_total{instance="good",app="web",slot="0"}', values: 0+30x30 }
    alert_rule_test:
      - eval_time: 20m
        alertname: DroverLoopSaturated
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad, app: web }
            exp_annotations: { summary: "A loop of web is nearly always busy. Run `drover doctor`." }

  - interval: 1m
    input_series:
      - { series: 'drover_pool_wait_seconds_sum{instance="bad",app="web"}', values: 0+20x30 }
      - { series: 'drover_pool_wait_seconds_count{instance="bad",app="web"}', values: 0+60x30 }
      - { series: 'drover_pool_wait_seconds_sum{instance="good",app="web"}', values: 0+1x30 }
      - { series: 'drover_pool_wait_seconds_count{instance="good",app="web"}', values: 0+60x30 }
    alert_rule_test:
      - eval_time: 20m
        alertname: DroverPoolSaturated
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad, app: web }
            exp_annotations: { summary: "Work of web waits for the thread pool." }

  - interval: 1m
    input_series:
      - { series: 'drover_accept_queue_overflows_total{instance="bad",app="web",address="0.0.0.0:80"}', values: 0+5x30 }
      - { series: 'drover_accept_queue_overflows_total{instance="good",app="web",address="0.0.0.0:80"}', values: 5x30 }
    alert_rule_test:
      - eval_time: 20m
        alertname: DroverAcceptQueueOverflow
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad, app: web }
            exp_annotations: { summary: "The kernel drops connections to web at a full queue." }

  - interval: 1m
    input_series:
      - { series: 'drover_open_fds{instance="bad",app="web",slot="0"}', values: 900x30 }
      - { series: 'drover_max_fds{instance="bad",app="web",slot="0"}', values: 1024x30 }
      - { series: 'drover_open_fds{instance="good",app="web",slot="0"}', values: 100x30 }
      - { series: 'drover_max_fds{instance="good",app="web",slot="0"}', values: 1024x30 }
    alert_rule_test:
      - eval_time: 20m
        alertname: DroverDescriptorsLow
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad, app: web }
            exp_annotations: { summary: "A worker of web is running out of descriptors." }

  - interval: 1m
    input_series:
      - { series: 'drover_cpu_throttled_seconds_total{instance="bad"}', values: 0+20x30 }
      - { series: 'drover_cpu_throttled_seconds_total{instance="good"}', values: 0+1x30 }
    alert_rule_test:
      - eval_time: 20m
        alertname: DroverCpuThrottled
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad }
            exp_annotations: { summary: "The CPU quota on bad holds the workers back." }

  - interval: 1m
    input_series:
      - { series: 'drover_memory_used_bytes{instance="bad"}', values: 950x30 }
      - { series: 'drover_memory_limit_bytes{instance="bad"}', values: 1000x30 }
      - { series: 'drover_memory_used_bytes{instance="good"}', values: 950x30 }
      - { series: 'drover_memory_limit_bytes{instance="good"}', values: 0x30 }
    alert_rule_test:
      - eval_time: 20m
        alertname: DroverMemoryNearLimit
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad }
            exp_annotations: { summary: "Memory on bad is near the limit of its cgroup." }

  - interval: 1m
    input_series:
      - { series: 'drover_log_dropped_lines_total{instance="bad"}', values: 0+5x30 }
      - { series: 'drover_log_dropped_lines_total{instance="good"}', values: 5x30 }
    alert_rule_test:
      - eval_time: 20m
        alertname: DroverLogsDropped
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad }
            exp_annotations: { summary: "Log lines on bad are being lost. Is the disk full?" }
