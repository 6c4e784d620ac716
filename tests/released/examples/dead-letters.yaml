# Reads a file as a spreadsheet saved it. Its one bad row goes to the dead letter, and the others go on.
#   weir run examples/dead-letters.yaml --until-idle
apiVersion: weir.dev/v1alpha1
kind: StreamingJob
metadata:
  name: sales
spec:
  sources:
    - name: sales
      file: {path: examples/data/sales.csv}
      format: Csv
      schema: item STRING, unit_price DECIMAL(9,2), sold DATE
  sinks:
    - name: out
      from: sales
      console: {}
  deadLetter: {console: {}}
