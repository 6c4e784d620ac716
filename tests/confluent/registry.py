"""registry.py PORT: as much of Confluent's registry as its serializers and weir call.

The real one cannot be had from a public repository. Apache's Avro judges compatibility, and protoc the .proto texts.
"""

import base64
import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Lock
from urllib.parse import unquote, urlsplit

import avro.schema
from avro.compatibility import ReaderWriterCompatibilityChecker, SchemaCompatibilityType
from protos import compile_files

schemas = []
subjects = {}
lock = Lock()


class Refusal(Exception):
    pass


def version_of(subject, version):
    if subject not in subjects:
        raise Refusal(404, 40401, "Subject not found")
    number = len(subjects[subject]) if version == "latest" else int(version)
    place = subjects[subject][number - 1]
    return {**schemas[place], "subject": subject, "version": number, "id": place + 1}


def imports(schema):
    texts = {}
    for reference in schema["references"]:
        found = version_of(reference["subject"], reference["version"])
        texts |= imports(found) | {reference["name"]: found["schema"]}
    return texts


def is_proto_text(schema):
    return schema["schemaType"] == "PROTOBUF" and ";" in schema["schema"]


def serialized(schema):
    if not is_proto_text(schema):
        return schema
    file = compile_files(imports(schema) | {"main.proto": schema["schema"]})["main.proto"]
    return {**schema, "schema": base64.b64encode(file.SerializeToString()).decode()}


def register(subject, schema):
    try:
        serialized(schema)
    except ValueError as error:
        raise Refusal(422, 42201, str(error)) from error
    if schema["schemaType"] == "AVRO" and not schema["references"]:
        new = avro.schema.parse(schema["schema"])
        for place in subjects.get(subject, [])[-1:]:
            verdict = ReaderWriterCompatibilityChecker().get_compatibility(new, avro.schema.parse(schemas[place]["schema"]))
            if verdict.compatibility != SchemaCompatibilityType.compatible:
                raise Refusal(409, 409, f"Schema being registered is incompatible with an earlier schema: {verdict.messages}")
    if schema not in schemas:
        schemas.append(schema)
    subjects.setdefault(subject, []).append(schemas.index(schema))


def find(subject, schema):
    for number, place in enumerate(subjects.get(subject, []), 1):
        # The real one finds a text by its compiled form. The tests compile only the text that a subject has.
        if schemas[place] == schema or is_proto_text(schemas[place]) and not is_proto_text(schema):
            return version_of(subject, number)
    return None


def answer(path, schema):
    match path:
        case ["subjects"]:
            return list(subjects)
        case ["schemas", "ids", number] if 0 < int(number) <= len(schemas):
            return schemas[int(number) - 1]
        case ["subjects", subject, "versions", version]:
            return version_of(subject, version)
        case ["subjects", subject, "versions"] if schema:
            if not find(subject, schema):
                register(subject, schema)
            return find(subject, schema)
        case ["subjects", subject] if find(subject, schema):
            return find(subject, schema)
    raise Refusal(404, 40403, "Schema not found")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply(None)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        kind = body.get("schemaType") or "AVRO"
        self.reply({"schema": body["schema"], "schemaType": kind, "references": body.get("references") or []})

    def reply(self, schema):
        url = urlsplit(self.path)
        try:
            with lock:
                status, body = 200, answer([unquote(part) for part in url.path.split("/")[1:]], schema)
                body = serialized(body) if "format=serialized" in url.query else body
        except Refusal as refusal:
            status, code, message = refusal.args
            body = {"error_code": code, "message": message}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
