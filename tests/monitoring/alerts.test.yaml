# Each alert is quiet at first, and then fires for the job `bad` alone.
rule_files: [../../charts/weir/files/alerts.yaml]
tests:
  - name: a failure that lasts
    interval: 1m
    input_series:
      - series: weir_job_phase{namespace="n", streaming_job="bad", phase="Failed"}
        values: "1x9"
      - series: weir_job_phase{namespace="n", streaming_job="mended", phase="Failed"}
        values: "0 0 0 0 1 0x5"
    promql_expr_test:
      - expr: &WeirJobFailed count by (streaming_job) (ALERTS{alertname="WeirJobFailed", alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: *WeirJobFailed
        eval_time: 4m
        exp_samples: [{labels: '{streaming_job="bad"}', value: 1}]
  - name: not ready, and not suspended
    interval: 1m
    input_series:
      - series: weir_job_condition{namespace="n", streaming_job="bad", condition="Ready"}
        values: "0x20"
      - series: weir_job_condition{namespace="n", streaming_job="paused", condition="Ready"}
        values: "0x20"
      - series: weir_job_condition{namespace="n", streaming_job="unmanned", condition="Ready"}
        values: "0x20"
      - series: weir_job_desired_readers{namespace="n", streaming_job="unmanned"}
        values: "0x20"
      - series: weir_readers{namespace="n", streaming_job="unmanned"}
        values: "0x20"
      - series: weir_job_phase{namespace="n", streaming_job="paused", phase="Suspended"}
        values: "1x20"
      - series: weir_job_phase{namespace="n", streaming_job="bad", phase="Suspended"}
        values: "0x20"
    promql_expr_test:
      - expr: &WeirJobNotReady count by (streaming_job) (ALERTS{alertname="WeirJobNotReady", alertstate="firing"})
        eval_time: 9m
        exp_samples: []
      - expr: *WeirJobNotReady
        eval_time: 11m
        exp_samples: [{labels: '{streaming_job="bad"}', value: 1}]
  - name: a refused edit of a job that runs
    interval: 1m
    input_series:
      - series: weir_job_condition{namespace="n", streaming_job="bad", condition="Valid"}
        values: "0x20"
      - series: weir_job_condition{namespace="n", streaming_job="new", condition="Valid"}
        values: "0x20"
      - series: weir_job_phase{namespace="n", streaming_job="new", phase="Failed"}
        values: "1x20"
    promql_expr_test:
      - expr: &WeirEditRefused count by (streaming_job) (ALERTS{alertname="WeirEditRefused", alertstate="firing"})
        eval_time: 14m
        exp_samples: []
      - expr: *WeirEditRefused
        eval_time: 16m
        exp_samples: [{labels: '{streaming_job="bad"}', value: 1}]
  - name: a delay of many intervals
    interval: 1m
    input_series:
      - series: weir_scheduling_delay_seconds{namespace="n", streaming_job="bad"}
        values: "30x20"
      - series: weir_batch_interval_seconds{namespace="n", streaming_job="bad"}
        values: "1x20"
      - series: weir_scheduling_delay_seconds{namespace="n", streaming_job="slow"}
        values: "30x20"
      - series: weir_batch_interval_seconds{namespace="n", streaming_job="slow"}
        values: "60x20"
    promql_expr_test:
      - expr: &WeirSchedulingDelayHigh count by (streaming_job) (ALERTS{alertname="WeirSchedulingDelayHigh", alertstate="firing"})
        eval_time: 9m
        exp_samples: []
      - expr: *WeirSchedulingDelayHigh
        eval_time: 11m
        exp_samples: [{labels: '{streaming_job="bad"}', value: 1}]
  - name: a large backlog that grows
    interval: 1m
    input_series:
      - series: weir_source_backlog_records{namespace="n", streaming_job="bad", source="in"}
        values: "9000+60x30"
      - series: weir_source_records_total{namespace="n", streaming_job="bad", source="in"}
        values: "0+600x30"
      - series: weir_source_backlog_records{namespace="n", streaming_job="catching-up", source="in"}
        values: "9000-60x30"
      - series: weir_source_records_total{namespace="n", streaming_job="catching-up", source="in"}
        values: "0+600x30"
      - series: weir_source_backlog_records{namespace="n", streaming_job="small", source="in"}
        values: "10+1x30"
      - series: weir_source_records_total{namespace="n", streaming_job="small", source="in"}
        values: "0+600x30"
    promql_expr_test:
      - expr: &WeirBacklogGrowing count by (streaming_job) (ALERTS{alertname="WeirBacklogGrowing", alertstate="firing"})
        eval_time: 14m
        exp_samples: []
      - expr: *WeirBacklogGrowing
        eval_time: 20m
        exp_samples: [{labels: '{streaming_job="bad"}', value: 1}]
  - name: records without commits
    interval: 1m
    input_series:
      - series: weir_driver_time_seconds{namespace="n", streaming_job="bad"}
        values: "0+60x30"
      - series: weir_batch_interval_seconds{namespace="n", streaming_job="bad"}
        values: "1x30"
      - series: weir_last_commit_timestamp_seconds{namespace="n", streaming_job="bad"}
        values: "0x30"
      - series: weir_source_records_total{namespace="n", streaming_job="bad", source="in"}
        values: "0+60x30"
      - series: weir_driver_time_seconds{namespace="n", streaming_job="idle"}
        values: "0+60x30"
      - series: weir_batch_interval_seconds{namespace="n", streaming_job="idle"}
        values: "1x30"
      - series: weir_last_commit_timestamp_seconds{namespace="n", streaming_job="idle"}
        values: "0x30"
      - series: weir_source_records_total{namespace="n", streaming_job="idle", source="in"}
        values: "5x30"
      - series: weir_driver_time_seconds{namespace="n", streaming_job="well"}
        values: "0+60x30"
      - series: weir_batch_interval_seconds{namespace="n", streaming_job="well"}
        values: "1x30"
      - series: weir_last_commit_timestamp_seconds{namespace="n", streaming_job="well"}
        values: "0+60x30"
      - series: weir_source_records_total{namespace="n", streaming_job="well", source="in"}
        values: "0+60x30"
    promql_expr_test:
      - expr: &WeirCommitsStalled count by (streaming_job) (ALERTS{alertname="WeirCommitsStalled", alertstate="firing"})
        eval_time: 14m
        exp_samples: []
      - expr: *WeirCommitsStalled
        eval_time: 18m
        exp_samples: [{labels: '{streaming_job="bad"}', value: 1}]
  - name: many rejects
    interval: 1m
    input_series:
      - series: weir_rejected_records_total{namespace="n", streaming_job="bad", origin="in"}
        values: "0+50x20"
      - series: weir_source_records_total{namespace="n", streaming_job="bad", source="in"}
        values: "0+1000x20"
      - series: weir_rejected_records_total{namespace="n", streaming_job="few", origin="in"}
        values: "0+5x20"
      - series: weir_source_records_total{namespace="n", streaming_job="few", source="in"}
        values: "0+1000x20"
    promql_expr_test:
      - expr: &WeirRecordsRejected count by (streaming_job) (ALERTS{alertname="WeirRecordsRejected", alertstate="firing"})
        eval_time: 9m
        exp_samples: []
      - expr: *WeirRecordsRejected
        eval_time: 13m
        exp_samples: [{labels: '{streaming_job="bad"}', value: 1}]
  - name: records that are lost, at a start or later
    interval: 1m
    input_series:
      - series: weir_source_lost_records_total{namespace="n", streaming_job="bad", source="in"}
        values: "_x5 20x100 25x20"
      - series: weir_source_lost_records_total{namespace="n", streaming_job="well", source="in"}
        values: "0x130"
    promql_expr_test:
      - expr: &WeirRecordsLost count by (streaming_job) (ALERTS{alertname="WeirRecordsLost", alertstate="firing"})
        eval_time: 3m
        exp_samples: []
      - expr: *WeirRecordsLost
        eval_time: 8m
        exp_samples: [{labels: '{streaming_job="bad"}', value: 1}]
      - expr: *WeirRecordsLost
        eval_time: 90m
        exp_samples: []
      - expr: *WeirRecordsLost
        eval_time: 110m
        exp_samples: [{labels: '{streaming_job="bad"}', value: 1}]
  - name: memory near its limit
    interval: 1m
    input_series:
      - series: weir_memory_bytes{namespace="n", streaming_job="bad", process="executor"}
        values: "95x20"
      - series: weir_memory_limit_bytes{namespace="n", streaming_job="bad", process="executor"}
        values: "100x20"
      - series: weir_memory_bytes{namespace="n", streaming_job="well", process="executor"}
        values: "95x20"
      - series: weir_memory_limit_bytes{namespace="n", streaming_job="well", process="driver"}
        values: "100x20"
    promql_expr_test:
      - expr: &WeirMemoryNearLimit count by (streaming_job) (ALERTS{alertname="WeirMemoryNearLimit", alertstate="firing"})
        eval_time: 9m
        exp_samples: []
      - expr: *WeirMemoryNearLimit
        eval_time: 11m
        exp_samples: [{labels: '{streaming_job="bad"}', value: 1}]
  - name: only a standby is left
    interval: 1m
    input_series:
      - series: weir_operator_leader{pod="a"}
        values: "1x10 stale"
      - series: weir_operator_leader{pod="b"}
        values: "0x30"
    promql_expr_test:
      - expr: &WeirOperatorDown count by (streaming_job) (ALERTS{alertname="WeirOperatorDown", alertstate="firing"})
        eval_time: 14m
        exp_samples: []
      - expr: *WeirOperatorDown
        eval_time: 18m
        exp_samples: [{labels: '{}', value: 1}]
  - name: errors that go on
    interval: 1m
    input_series:
      - series: weir_operator_reconciles_total{result="error"}
        values: "0 1x20 2+1x30"
    promql_expr_test:
      - expr: &WeirOperatorErrors count by (streaming_job) (ALERTS{alertname="WeirOperatorErrors", alertstate="firing"})
        eval_time: 20m
        exp_samples: []
      - expr: *WeirOperatorErrors
        eval_time: 40m
        exp_samples: [{labels: '{}', value: 1}]
  - name: an edit that stays pending
    interval: 1m
    input_series:
      - series: weir_job_condition{namespace="n", streaming_job="bad", condition="EditPending"}
        values: "1x20"
      - series: weir_job_condition{namespace="n", streaming_job="good", condition="EditPending"}
        values: "1x2 stale"
    promql_expr_test:
      - expr: &WeirEditPending count by (streaming_job) (ALERTS{alertname="WeirEditPending", alertstate="firing"})
        eval_time: 14m
        exp_samples: []
      - expr: *WeirEditPending
        eval_time: 16m
        exp_samples: [{labels: '{streaming_job="bad"}', value: 1}]
  - name: a limit on scaling that lasts
    interval: 1m
    input_series:
      - series: weir_job_condition{namespace="n", streaming_job="bad", condition="ScalingLimited"}
        values: "1x40"
      - series: weir_job_condition{namespace="n", streaming_job="peak", condition="ScalingLimited"}
        values: "1x20 0x20"
    promql_expr_test:
      - expr: &WeirScalingLimited count by (streaming_job) (ALERTS{alertname="WeirScalingLimited", alertstate="firing"})
        eval_time: 29m
        exp_samples: []
      - expr: *WeirScalingLimited
        eval_time: 31m
        exp_samples: [{labels: '{streaming_job="bad"}', value: 1}]
  - name: records that wait long
    interval: 1m
    input_series:
      - series: weir_source_lag_seconds{namespace="n", streaming_job="bad", source="s"}
        values: "0+60x40"
      - series: weir_source_lag_seconds{namespace="n", streaming_job="steady", source="s"}
        values: "600x40"
    promql_expr_test:
      - expr: &WeirLagHigh count by (streaming_job) (ALERTS{alertname="WeirLagHigh", alertstate="firing"})
        eval_time: 29m
        exp_samples: []
      - expr: *WeirLagHigh
        eval_time: 33m
        exp_samples: [{labels: '{streaming_job="bad"}', value: 1}]
  - name: a watermark that stands while records come
    interval: 1m
    input_series:
      - series: weir_watermark_timestamp_seconds{namespace="n", streaming_job="bad", step="s"}
        values: "5x30"
      - series: weir_watermark_timestamp_seconds{namespace="n", streaming_job="quiet", step="s"}
        values: "5x30"
      - series: weir_watermark_timestamp_seconds{namespace="n", streaming_job="moving", step="s"}
        values: "0+60x30"
      - series: weir_source_records_total{namespace="n", streaming_job="bad"}
        values: "0+9x30"
      - series: weir_source_records_total{namespace="n", streaming_job="quiet"}
        values: "9x30"
      - series: weir_source_records_total{namespace="n", streaming_job="moving"}
        values: "0+9x30"
    promql_expr_test:
      - expr: &WeirWatermarkStuck count by (streaming_job) (ALERTS{alertname="WeirWatermarkStuck", alertstate="firing"})
        eval_time: 14m
        exp_samples: []
      - expr: *WeirWatermarkStuck
        eval_time: 20m
        exp_samples: [{labels: '{streaming_job="bad"}', value: 1}]
