# A running total for each account. With --checkpoint DIR, a second run goes on where the first stopped.
#   weir run examples/running-totals.yaml --for 5s
apiVersion: weir.dev/v1alpha1
kind: StreamingJob
metadata:
  name: totals
spec:
  dialect: Spark
  sources:
    - name: ticks
      generator: {rate: 20}
  steps:
    - name: payments  # stands in for a topic of payments
      sql: SELECT 'account-' || (id % 3) AS account, id % 10 AS amount FROM ticks
    - name: totals
      continuous: {}
      sql: SELECT account, sum(amount) AS total FROM payments GROUP BY account
  sinks:
    - name: out
      from: totals
      console: {}
  checkpoint: {volumeClaim: weir-checkpoints}  # weir run makes a temporary one
