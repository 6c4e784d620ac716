# A program as the source, and another as the sink.
#   weir run examples/programs.yaml --until-idle
apiVersion: weir.dev/v1alpha1
kind: StreamingJob
metadata:
  name: programs
spec:
  sources:
    - name: numbers
      exec: {command: [seq, "1", "5"]}
      format: Csv
      schema: id BIGINT
  sinks:
    - name: log
      from: numbers
      exec: {command: [sh, -c, 'while read -r row; do if [ "$row" ]; then echo "got $row" >&2; else echo; fi; done']}
    - name: out
      from: numbers
      console: {}
