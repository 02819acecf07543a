groups:
  - name: gemmscope
    rules:
      - alert: GemmscopeDown
        expr: up{job="gemmscope"} == 0 or gemmscope_healthy == 0
        for: 5m
        annotations:
          summary: "gemmscope on {{ $labels.instance }} is down or unhealthy; see its /health"
      - alert: GpuGivesNoReadings
        expr: gemmscope_gpu_up == 0 and on (instance) gemmscope_paused == 0
        for: 5m
        annotations:
          summary: "GPU {{ $labels.device }} on {{ $labels.instance }} is gone, failing or suspended"
      - alert: GpuLimitedByHeat
        expr: avg_over_time(gemmscope_gpu_limiter_active{limiter="thermal"}[15m]) > 0.25
        annotations:
          summary: "Heat limits GPU {{ $labels.device }} on {{ $labels.instance }}"
      - alert: GpuIsHeldBack
        expr: gemmscope_gpu_abnormal{cause!="heat"} == 1
        keep_firing_for: 15m  # across the pauses between jobs; needs Prometheus 2.42
        annotations:
          summary: "GPU {{ $labels.device }} on {{ $labels.instance }} has been held back ({{ $labels.cause }}); `gemmscope explain` says more"
      - alert: GemmSlowerThanLastWeek
        expr: gemmscope_arm_time_seconds > 1.05 * quantile_over_time(0.5, gemmscope_arm_time_seconds[7d])
        annotations:
          summary: "{{ $labels.experiment }} ({{ $labels.arm }}) is over 5% slower than its median of the week"
      - alert: GemmSlowerThanItsLike
        expr: |
          gemmscope_arm_time_seconds{configured="true"} * on (instance, device) group_left (name) gemmscope_gpu_info
            > on (name, experiment, problem, arm) group_left ()
          1.15 * quantile by (name, experiment, problem, arm) (0.5,
            gemmscope_arm_time_seconds{configured="true"} * on (instance, device) group_left (name) gemmscope_gpu_info)
        annotations:
          summary: "GPU {{ $labels.device }} on {{ $labels.instance }} is over 15% slower than the median of its model; `gemmscope fleet run` says why"
      - alert: ExperimentFailed
        expr: gemmscope_last_run_success{configured="true"} == 0
        annotations:
          summary: "The last run of {{ $labels.experiment }} on {{ $labels.instance }} failed"
      - alert: SamplesAreBeingDropped
        expr: increase(gemmscope_dropped_samples_total[15m]) > 0
        annotations:
          summary: "{{ $labels.instance }} drops samples at the {{ $labels.stage }} stage"
      - alert: SummariesAreStuck
        expr: gemmscope_mqtt_unsent_summaries > 0
        for: 30m
        annotations:
          summary: "{{ $labels.instance }} cannot deliver its summaries to the broker"
