# Hands whole columns to your own code. With pyarrow installed, run: weir preview examples/vectorised-step.yaml
apiVersion: weir.dev/v1alpha1
kind: StreamingJob
metadata:
  name: vectorised-step
spec:
  sources:
    - name: numbers
      generator: {count: 20}
  steps:
    - name: points
      sql: SELECT id, CAST(3 * id AS DOUBLE) AS x, CAST(4 * id AS DOUBLE) AS y FROM numbers
    - name: distances
      exec:
        command: [python3, examples/distances.py]
        format: Arrow
        from: points
        schema: id BIGINT, distance DOUBLE
  sinks:
    - name: out
      from: distances
      console: {}
