"""An exec step: reads rows as JSON lines, and prints the prime factors of each id above 1."""

import json
import sys


def factors(number: int) -> list[int]:
    found, divisor = [], 2
    while divisor * divisor <= number:
        if number % divisor:
            divisor += 1
        else:
            found.append(divisor)
            number //= divisor
    return [*found, number]


for line in sys.stdin:
    if not line.strip():
        # An empty line ends a chunk. weir waits for ours, so it must be flushed.
        print(flush=True)
        continue
    row = json.loads(line)
    if row["id"] > 1:
        print(json.dumps({"id": row["id"], "factors": factors(row["id"])}))
