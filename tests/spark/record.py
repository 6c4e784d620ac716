"""Records Spark's answers to queries/*.sql in answers.jsonl. It asks only those that have none yet.

Run it with pyspark 4.3.0 and Java 17: python tests/spark/record.py
"""

import base64
import datetime
import decimal
import json
import logging
import math
import os
import time
from pathlib import Path
from typing import Any

import py4j.protocol  # type: ignore[import-not-found, unused-ignore]
import pyspark.errors  # type: ignore[import-not-found, unused-ignore]
import pyspark.sql  # type: ignore[import-not-found, unused-ignore]

HERE = Path(__file__).parent


def queries() -> list[str]:
    """A line that is no query is a value to select."""
    lines = [line for file in sorted(HERE.glob("queries/*.sql")) for line in file.read_text().splitlines()]
    lines = [line.removeprefix("refused: ") for line in lines if line and not line.startswith("--")]
    return [line if line.startswith(("SELECT", "WITH", "VALUES")) else f"SELECT id, {line} AS v FROM t" for line in lines]


def plain(value: Any) -> Any:
    """As a sink of JSON has it."""
    if hasattr(value, "asDict"):
        return plain(value.asDict())
    if isinstance(value, dict):
        return {str(key): plain(part) for key, part in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, datetime.datetime):
        return value.isoformat(timespec="microseconds") + "Z"
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, (bytes, bytearray)):
        return base64.b64encode(value).decode()
    if isinstance(value, decimal.Decimal):
        return float(value)
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return value


def answer(spark: Any, sql: str) -> dict[str, Any]:
    try:
        frame = spark.sql(sql)
        rows = [plain(row) for row in frame.collect()]
    except (pyspark.errors.PySparkException, py4j.protocol.Py4JJavaError) as error:
        return {"sql": sql, "error": str(error).split("]")[0].strip("[")[:80]}
    return {"sql": sql, "types": [field.dataType.simpleString() for field in frame.schema], "rows": rows}


def main() -> None:
    os.environ.update(TZ="UTC", SPARK_LOCAL_IP="127.0.0.1")
    time.tzset()
    logging.disable(logging.CRITICAL)
    settings = {"spark.ui.enabled": "false", "spark.sql.session.timeZone": "UTC", "spark.sql.shuffle.partitions": "1"}
    spark = pyspark.sql.SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
    spark.sparkContext.setLogLevel("OFF")
    given = json.loads((HERE / "input.json").read_text())
    lines = spark.createDataFrame([[json.dumps(row)] for row in given["rows"]], "line STRING")
    rows = lines.selectExpr(f"from_json(line, '{given['schema']}') AS row").select("row.*")
    rows.localCheckpoint().createOrReplaceTempView("t")

    path = HERE / "answers.jsonl"
    known = {json.loads(line)["sql"]: line for line in path.read_text().splitlines()} if path.exists() else {}
    answers = [known.get(sql) or json.dumps(answer(spark, sql)) for sql in dict.fromkeys(queries())]
    path.write_text("\n".join(answers) + "\n")


if __name__ == "__main__":
    main()
