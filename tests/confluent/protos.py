"""Compiles .proto texts with protoc, so that weir's own compiler judges none of them."""

import importlib.resources
import pathlib
import tempfile

from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.type import date_pb2
from grpc_tools import protoc

WELL_KNOWN = importlib.resources.files("grpc_tools") / "_proto"


def compile_files(texts):
    """The descriptors of the files, by name, after all that they import."""
    built_in = descriptor_pb2.FileDescriptorSet()
    for module in (decimal_pb2, date_pb2):
        module.DESCRIPTOR.CopyToProto(built_in.file.add())
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        (folder / "in").write_bytes(built_in.SerializeToString())
        for file, text in texts.items():
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            (folder / file).write_text(text)
        options = [f"-I{folder}", f"-I{WELL_KNOWN}", f"--descriptor_set_in={folder}/in", "--include_imports"]
        if protoc.main(["protoc", *options, f"-o{folder}/out", *texts]) != 0:
            raise ValueError("protoc refuses it")
        return {file.name: file for file in descriptor_pb2.FileDescriptorSet.FromString((folder / "out").read_bytes()).file}


def message_class(texts, name):
    pool = descriptor_pool.DescriptorPool()
    for file in compile_files(texts).values():
        pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
