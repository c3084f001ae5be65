groups:
  - name: streamkit
    rules:
      - alert: StreamkitLagging
        # Seconds of work at the present pace, so that one threshold fits slow and fast streams.
        expr: |
          sum by (pipeline) (streamkit_lag_records)
            / clamp_min(sum by (pipeline) (rate(streamkit_records_total[5m])), 1)
          > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} is {{ $value | humanizeDuration }} of work behind"
          description: Add replicas, up to one for each partition, or make the summaries cheaper.

      - alert: StreamkitCommitsStalled
        # An idle stream commits nothing, so only a process with records waiting counts.
        expr: |
          (time() - streamkit_last_commit_timestamp_seconds) * (streamkit_lag_records > bool 0)
          > 120
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }} on {{ $labels.instance }} has records waiting, and commits nothing"
          description: Its log says why. Look at the sink, the disk and the brokers.

      - alert: StreamkitRejecting
        expr: |
          sum by (pipeline, reason) (rate(streamkit_rejected_total[5m]))
            / on (pipeline) group_left sum by (pipeline) (rate(streamkit_records_total[5m]))
          > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} rejects {{ $value | humanizePercentage }} of its records as {{ $labels.reason }}"
          description: Each one is in the pipeline's rejected sink, with its place and the cause.

      - alert: StreamkitStateNearLimit
        expr: streamkit_state_bytes / streamkit_max_state_bytes > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} on {{ $labels.instance }} is at {{ $value | humanizePercentage }} of max_state"
          description: The run stops at the limit. Raise max_state, add replicas, or shorten idle.

      - alert: StreamkitNotReady
        expr: streamkit_ready < 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }} on {{ $labels.instance }} is not ready"
          description: Its brokers are out of reach, or it is still restoring its state.

      - alert: StreamkitDown
        # Pods found by their annotations share a job with other programs, so a target is also known by its figures.
        expr: |
          (up{job=~".*streamkit.*"} or up and on (job, instance) last_over_time(streamkit_ready[1d]))
          < 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"
          description: The process has ended or hangs. The last line of its log gives the cause of an exit.
