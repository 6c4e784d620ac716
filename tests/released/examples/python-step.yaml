# Runs your own code on a stream. On a cluster, name an image that has Python and the script.
#   weir run examples/python-step.yaml --until-idle
apiVersion: weir.dev/v1alpha1
kind: StreamingJob
metadata:
  name: python-step
spec:
  sources:
    - name: numbers
      generator: {count: 20}
  steps:
    - name: factors
      exec:
        command: [python3, examples/factors.py]
        from: numbers
        schema: id BIGINT, factors ARRAY<BIGINT>
  sinks:
    - name: out
      from: factors
      console: {}
      format: Json
