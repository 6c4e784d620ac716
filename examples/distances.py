"""An exec step with `format: Arrow`: works out a column for a whole chunk of rows at once."""

import sys

import pyarrow as pa
import pyarrow.compute as pc

while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
    points = pa.ipc.open_stream(sys.stdin.buffer).read_all()
    distance = pc.sqrt(pc.add(pc.power(points["x"], 2), pc.power(points["y"], 2)))
    answer = pa.table({"id": points["id"], "distance": distance})
    with pa.ipc.new_stream(sys.stdout.buffer, answer.schema) as stream:
        stream.write_table(answer)
    sys.stdout.buffer.flush()
