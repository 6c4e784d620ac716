"""Reads and changes a sink's table with delta-rs or pyiceberg. Takes the sink's settings, a verb and its argument, in JSON."""

import json
import math
import os
import re
import sys
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import deltalake
import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow import fs
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.expressions import EqualTo, IsNull

WEIRS_FILE = re.compile(r"/((part|deletes)-\d{13}-[^/]*\.parquet|(weir-[^/]*|snap-\d+)-\d{13}-[^/]*\.avro)$")


def arrow_schema(columns: dict[str, str]) -> pa.Schema:
    """A type that ends in ! is NOT NULL."""
    return pa.schema(
        pa.field(name, pa.type_for_alias(of.rstrip("!")), nullable=not of.endswith("!")) for name, of in columns.items()
    )


def stored_files(location: str, endpoint: str | None) -> dict[str, int]:
    if location.startswith("s3://"):
        store = fs.S3FileSystem(
            access_key="testbed", secret_key="testbed-secret", endpoint_override=endpoint, region="us-east-1"
        )
    else:
        store = fs.LocalFileSystem()
    found = store.get_file_info(fs.FileSelector(bare(location), recursive=True))
    return {file.path: file.size for file in found if file.is_file}


def bare(location: str) -> str:
    return location.removeprefix("s3://").removeprefix("file://")


def leaves(row: dict[str, Any], path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    for name, value in row.items():
        if isinstance(value, dict):
            yield from leaves(value, (*path, name))
        elif not isinstance(value, list) and not (isinstance(value, float) and math.isnan(value)):
            yield (*path, name), value


class Delta:
    def __init__(self, settings: dict[str, Any]) -> None:
        self.path = settings["path"]
        options = settings.get("options")
        self.options = {**options, "allow_http": "true", "region": "us-east-1"} if options else None

    def table(self) -> deltalake.DeltaTable:
        return deltalake.DeltaTable(self.path, storage_options=self.options)

    def create(self, columns: dict[str, str], properties: dict[str, str]) -> None:
        schema = arrow_schema(columns)
        deltalake.DeltaTable.create(
            self.path, schema, configuration=properties, storage_options=self.options, raise_if_key_not_exists=False
        )

    def drop(self) -> None:
        fs.LocalFileSystem().delete_dir(self.path)

    def rows(self) -> list[dict[str, Any]]:
        return self.table().to_pyarrow_dataset().to_table().to_pylist()

    def look_up(self, path: tuple[str, ...], value: Any) -> tuple[list[int], int]:
        field = ds.field(*path)
        condition = field.is_null() if value is None else field == value
        dataset = self.table().to_pyarrow_dataset()
        return dataset.to_table(filter=condition)["id"].to_pylist(), len(list(dataset.get_fragments(condition)))

    def append(self, rows: list[dict[str, Any]]) -> None:
        schema = pa.schema(self.table().schema().to_arrow())
        deltalake.write_deltalake(self.table(), pa.Table.from_pylist(rows, schema), mode="append")

    def maintain(self) -> None:
        self.table().optimize.compact()
        self.table().create_checkpoint()

    def describe(self) -> dict[str, Any]:
        table = self.table()
        stored = stored_files(self.path, (self.options or {}).get("endpoint"))
        live = [f"{bare(self.path)}/{unquote(path)}" for path in pa.table(table.get_add_actions())["path"].to_pylist()]
        removed = table.vacuum(retention_hours=0, dry_run=True, enforce_retention_duration=False)
        named = {*live, *(f"{bare(self.path)}/{path}" for path in removed)}
        return {
            "commits": sum(commit.get("operation") == "STREAMING UPDATE" for commit in table.history()),
            "version": table.version(),
            "rows": sum(pa.table(table.get_add_actions())["num_records"].to_pylist()),
            "sizes": [stored[file] for file in live],
            "metadata": sum("/_delta_log/" in file for file in stored),
            "orphans": [file for file in stored if WEIRS_FILE.search(file) and file not in named],
        }


class Iceberg:
    def __init__(self, settings: dict[str, Any]) -> None:
        self.name = settings["table"]
        self.properties = settings["properties"]
        self.catalog = RestCatalog("test", uri=settings["catalog"], **self.properties)

    def table(self) -> Any:
        return self.catalog.load_table(self.name)

    def create(self, columns: dict[str, str], properties: dict[str, str]) -> None:
        self.catalog.create_namespace_if_not_exists(self.name.rsplit(".", 1)[0])
        self.catalog.create_table(self.name, arrow_schema(columns), properties=properties)

    def drop(self) -> None:
        self.catalog.drop_table(self.name)

    def rows(self) -> list[dict[str, Any]]:
        return self.table().scan().to_arrow().to_pylist()

    def look_up(self, path: tuple[str, ...], value: Any) -> tuple[list[int], int]:
        scan = self.table().scan(IsNull(".".join(path)) if value is None else EqualTo(".".join(path), value))
        return scan.to_arrow()["id"].to_pylist(), len(list(scan.plan_files()))

    def append(self, rows: list[dict[str, Any]]) -> None:
        table = self.table()
        table.append(pa.Table.from_pylist(rows, table.schema().as_arrow()))

    def describe(self) -> dict[str, Any]:
        table = self.table()
        stored = stored_files(table.location(), self.properties.get("s3.endpoint"))
        manifests = {each.manifest_path: each for snapshot in table.snapshots() for each in snapshot.manifests(table.io)}
        entries = {path: each.fetch_manifest_entry(table.io, discard_deleted=False) for path, each in manifests.items()}
        files = [entry.data_file.file_path for each in entries.values() for entry in each]
        named = set(map(bare, [*files, *manifests, *(snapshot.manifest_list for snapshot in table.snapshots())]))
        current = table.current_snapshot().manifests(table.io) if table.current_snapshot() else []
        live = [entry.data_file for each in current for entry in entries[each.manifest_path] if entry.status != 2]
        return {
            "commits": sum(snapshot.summary["engine-name"] == "weir" for snapshot in table.snapshots()),
            "version": table.metadata.last_sequence_number,
            "rows": sum(file.record_count for file in live),
            "sizes": [stored[bare(file.file_path)] for file in live],
            "metadata": sum("/metadata/" in file and not file.endswith(".crc") for file in stored),
            "manifests": len(current),
            "orphans": [file for file in stored if WEIRS_FILE.search(file) and file not in named],
        }


def look_up_all(table: Delta | Iceberg, columns: list[str]) -> Iterator[dict[str, Any]]:
    """Filters by each value of these columns, as the reader's pruning by partitions and statistics answers it."""
    wanted: dict[tuple[tuple[str, ...], Any], list[int]] = {}
    for row in table.rows():
        for path, value in leaves({name: row[name] for name in columns}):
            wanted.setdefault((path, value), []).append(row["id"])
    for (path, value), ids in wanted.items():
        if value is not None or not any(len(other) > len(path) and other[0] == path[0] for other, _ in wanted):
            found, files = table.look_up(path, value)
            yield {"column": ".".join(path), "value": value, "missed": sorted(set(ids) - set(found)), "files": files}


def main() -> None:
    sink, verb, arguments = json.loads(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3])
    table = Delta(sink["delta"]) if "delta" in sink else Iceberg(sink["iceberg"])
    result = list(look_up_all(table, arguments)) if verb == "look_up" else getattr(table, verb)(*arguments)
    for line in result if isinstance(result, list) else [result]:
        # JSON has no NaN or infinity.
        plain = json.loads(json.dumps(line, default=str), parse_constant=str)
        print(json.dumps(plain))
    sys.stdout.flush()
    # Arrow's threads can abort an interpreter that is shutting down.
    os._exit(0)


if __name__ == "__main__":
    main()
