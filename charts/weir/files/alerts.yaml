groups:
  - name: weir
    rules:
      - alert: WeirJobFailed
        expr: max by (namespace, streaming_job) (weir_job_phase{phase="Failed"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.streaming_job }} has failed."
          description: |
            kubectl describe sj names the record, step or file, and the way out.
            The job tries again every minute, and on any edit. Input waits in its sources meanwhile.
            For a bad record, set deadLetter or onBadRecord: Skip.
      - alert: WeirJobNotReady
        expr: |
          max by (namespace, streaming_job) (weir_job_condition{condition="Ready"}) == 0
          unless on (namespace, streaming_job) weir_job_phase{phase=~"Failed|Suspended|Completed"} == 1
          unless on (namespace, streaming_job) (weir_job_desired_readers == 0 and on (namespace, streaming_job) weir_readers)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.streaming_job }} completes no batches."
          description: |
            kubectl describe sj names the pod, broker, sink or store in the way.
            The job goes on by itself once that is back.
      - alert: WeirEditRefused
        expr: |
          max by (namespace, streaming_job) (weir_job_condition{condition="Valid"}) == 0
          unless on (namespace, streaming_job) weir_job_phase{phase="Failed"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.streaming_job }} does not run its latest spec."
          description: |
            The condition Valid in kubectl describe sj names the field.
            The job runs its earlier spec until the edit is corrected or undone.
      - alert: WeirEditPending
        expr: |
          max by (namespace, streaming_job) (weir_job_condition{condition="EditPending"}) == 1
          unless on (namespace, streaming_job) weir_job_phase{phase="Suspended"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "An edit of {{ $labels.namespace }}/{{ $labels.streaming_job }} is held or rolled back."
          description: |
            The condition EditPending in kubectl describe sj names the cause, and says which spec runs.
            Mend that, or undo the edit.
      - alert: WeirScalingLimited
        expr: max by (namespace, streaming_job) (weir_job_condition{condition="ScalingLimited"}) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.streaming_job }} cannot get the readers that it needs."
          description: |
            The condition ScalingLimited in kubectl describe sj names the limit and the way out.
      - alert: WeirLagHigh
        expr: max by (namespace, streaming_job, source) (weir_source_lag_seconds) > 900
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Records of {{ $labels.namespace }}/{{ $labels.streaming_job }} wait in {{ $labels.source }} for over 15 minutes."
          description: |
            kubectl get sj shows what limits the job under LIMITED-BY. A replay does this too, until it has caught up.
      - alert: WeirWatermarkStuck
        expr: |
          max by (namespace, streaming_job, step) (changes(weir_watermark_timestamp_seconds[15m])) == 0
          and on (namespace, streaming_job) sum by (namespace, streaming_job) (rate(weir_source_records_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The step {{ $labels.step }} of {{ $labels.namespace }}/{{ $labels.streaming_job }} gets records, and closes no window."
          description: |
            The status page shows the partition that holds its watermark back. For a silent source, set idleTimeout.
      - alert: WeirSchedulingDelayHigh
        expr: |
          max by (namespace, streaming_job) (weir_scheduling_delay_seconds)
          > max by (namespace, streaming_job) (clamp_min(5 * weir_batch_interval_seconds, 10))
          unless on (namespace, streaming_job) weir_job_desired_readers == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Batches of {{ $labels.namespace }}/{{ $labels.streaming_job }} start late."
          description: |
            Backpressure should keep the delay under one interval, so a batch hangs or backpressure is held back.
            Open the status page for what the batch waits for. Lower backpressure.minRate if the limit is at it.
            If every batch has a fixed cost above the interval, lengthen batchInterval.
      - alert: WeirBacklogGrowing
        expr: |
          sum by (namespace, streaming_job) (weir_source_backlog_records)
          > 300 * sum by (namespace, streaming_job) (rate(weir_source_records_total[10m]))
          and sum by (namespace, streaming_job) (deriv(weir_source_backlog_records[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.streaming_job }} is over five minutes behind, and falling further."
          description: |
            kubectl get sj shows what limits it under LIMITED-BY.
            CPU or MaxReaders: raise readers.autoscale.max or the CPU limit. Partitions: add some. Sink: speed that up.
            Records are lost only if the backlog outlasts the source's retention.
      - alert: WeirCommitsStalled
        expr: |
          max by (namespace, streaming_job) (weir_driver_time_seconds - weir_last_commit_timestamp_seconds)
          > max by (namespace, streaming_job) (600 + 2 * weir_batch_interval_seconds)
          and sum by (namespace, streaming_job) (rate(weir_source_records_total[5m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.streaming_job }} processes records and commits none."
          description: |
            A crash now would repeat all work since the last commit. The status names the store or sink that is in the way.
            A checkpoint.interval above ten minutes also does this, and so does such a rollInterval without a checkpoint.
      - alert: WeirRecordsRejected
        expr: |
          sum by (namespace, streaming_job) (rate(weir_rejected_records_total[5m]))
          > 0.01 * sum by (namespace, streaming_job) (rate(weir_source_records_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.streaming_job }} rejects over 1% of its records."
          description: |
            The status page's last errors and the executors' logs give the cause; often a producer has changed its schema.
            With deadLetter the records are there. Correct the schema, and replay with reset.
      - alert: WeirRecordsLost
        # Records are mostly found missing as a driver starts, so its counter may never be scraped at 0.
        expr: |
          sum by (namespace, streaming_job, source) (
            increase(weir_source_lost_records_total[1h]) > 0
            or (weir_source_lost_records_total > 0 unless last_over_time(weir_source_lost_records_total[10m] offset 1h))
          )
        labels: {severity: warning}
        annotations:
          summary: "The source {{ $labels.source }} of {{ $labels.namespace }}/{{ $labels.streaming_job }} has lost records."
          description: |
            Kafka no longer had them, and onDataLoss: Continue let the job go on. The readers' logs name the offsets.
            If retention took them, lengthen it or add readers. If an unclean election did, turn those off for the topic.
      - alert: WeirMemoryNearLimit
        expr: |
          max by (namespace, streaming_job, process) (weir_memory_bytes)
          > 0.9 * max by (namespace, streaming_job, process) (weir_memory_limit_bytes)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.process }} of {{ $labels.namespace }}/{{ $labels.streaming_job }} is near its memory limit."
          description: |
            Raise that container's limit; the edit drains the job first. weir explain shows what the memory is for.
            If weir_state_bytes grows without end in a step with scope AllKeys, give it a state.timeout.
      - alert: WeirOperatorDown
        expr: absent(weir_operator_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No weir operator leads."
          description: |
            Running jobs go on, but none is started, edited or scaled, and the alerts on jobs' status are blind.
            Look at the operator's pods and logs, and check that Prometheus scrapes them.
      - alert: WeirOperatorErrors
        expr: sum(rate(weir_operator_reconciles_total{result="error"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The weir operator cannot apply some jobs."
          description: |
            Its log names the job and what the API server said. Look for a quota, an admission policy or missing rights.
