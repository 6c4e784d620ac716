# The ten most played songs so far. Each batch prints the rows that enter the list, and those that leave it.
#   weir run examples/top-ten.yaml --for 5s
apiVersion: weir.dev/v1alpha1
kind: StreamingJob
metadata:
  name: top-ten
spec:
  dialect: Spark
  sources:
    - name: ticks
      generator: {rate: 50}
  steps:
    - name: plays  # stands in for a topic of plays
      sql: SELECT 'song-' || (id * id % 97) AS song FROM ticks
    - name: top
      continuous: {retention: 30d}
      sql: SELECT song, count(*) AS plays FROM plays GROUP BY song ORDER BY plays DESC, song LIMIT 10
  sinks:
    - name: out
      from: top
      console: {}
  checkpoint: {volumeClaim: weir-checkpoints}  # weir run makes a temporary one
