"""Writes and reads samples with Confluent's serializers, and prints what it reads as weir's JSON spells it.

client.py write FORMAT BROKER REGISTRY TOPIC COUNT    FORMAT is Avro, Protobuf, CompiledProtobuf or Json
client.py declare FORMAT BROKER REGISTRY TOPIC        registers the samples' schema, and writes nothing
client.py read FORMAT BROKER REGISTRY TOPIC
client.py file CODEC PATH COUNT                       writes an Avro container file
"""

import base64
import datetime
import decimal
import json
import sys

import fastavro
import samples
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import (
    ProtobufDeserializer,
    ProtobufSerializer,
)
from confluent_kafka.serialization import MessageField, SerializationContext
from protos import message_class

ORDER = "shop.Events.Order"


def spelled(value):
    match value:
        case bytes():
            return base64.b64encode(value).decode()
        case decimal.Decimal():
            return float(value)
        case datetime.datetime():
            digits = "seconds" if value.microsecond == 0 else "microseconds" if value.microsecond % 1000 else "milliseconds"
            return value.replace(tzinfo=None).isoformat(timespec=digits) + "Z"
    return str(value)


def plain(message):
    """A Protobuf message as the values that it stands for."""
    match message.DESCRIPTOR.full_name:
        case "google.protobuf.Timestamp":
            return message.ToDatetime()
        case "google.protobuf.Duration":
            return message.ToJsonString()
        case "google.protobuf.Int64Value":
            return message.value
        case "google.type.Date":
            return datetime.date(message.year, message.month, message.day)
        case "confluent.type.Decimal":
            number = decimal.Decimal(int.from_bytes(message.value, "big", signed=True)).scaleb(-message.scale)
            return number if message.scale else int(number)

    def one(field, value):
        if field.enum_type:
            return field.enum_type.values_by_number[value].name
        return plain(value) if field.message_type else value

    def whole(field):
        value = getattr(message, field.name)
        if field.message_type and field.message_type.GetOptions().map_entry:
            return {key: one(field.message_type.fields_by_name["value"], item) for key, item in value.items()}
        if field.is_repeated:
            return [one(field, item) for item in value]
        return None if field.has_presence and not message.HasField(field.name) else one(field, value)

    return {field.name: whole(field) for field in message.DESCRIPTOR.fields}


def declare(kind, registry, topic):
    name, part, whole, kind = {
        "Avro": ("shop.Money", json.dumps(samples.MONEY_AVRO), json.dumps(samples.ORDER_AVRO), "AVRO"),
        "Protobuf": ("common/money.proto", samples.MONEY_PROTO, samples.ORDER_PROTO, "PROTOBUF"),
    }[kind]
    registry.register_schema(name, Schema(part, kind))
    schema = Schema(whole, kind, [SchemaReference(name, name, 1)])
    registry.register_schema(f"{topic}-value", schema)
    return schema


def serializers(kind, registry, topic):
    """For a key and for a value, each from an order."""
    if kind == "Json":
        serialize = JSONSerializer(json.dumps(samples.ORDER_JSON), registry)
        key = JSONSerializer('{"title": "Key", "type": "integer"}', registry)
        return lambda order, to: key(order["id"], to), lambda order, to: serialize({"id": order["id"], "name": order["name"]}, to)
    if kind == "Avro":
        key = AvroSerializer(registry, '"long"')
        return lambda order, to: key(order["id"], to), AvroSerializer(registry, declare(kind, registry, topic))
    if kind == "Protobuf":
        declare(kind, registry, topic)
    order_class = message_class(samples.PROTOS, ORDER)
    key_class = message_class({"key.proto": 'syntax = "proto3"; message Key { int64 id = 1; }'}, "Key")
    key, value = ProtobufSerializer(key_class, registry), ProtobufSerializer(order_class, registry)
    return lambda order, to: key(key_class(id=order["id"]), to), lambda order, to: value(samples.as_protobuf(order, order_class), to)


def write(kind, broker, registry, topic, count):
    key, value = serializers(kind, registry, topic)
    producer = Producer({"bootstrap.servers": broker})
    for order in samples.orders(int(count)):
        to_key, to_value = (SerializationContext(topic, part) for part in (MessageField.KEY, MessageField.VALUE))
        producer.produce(topic, key=key(order, to_key), value=value(order, to_value))
    assert producer.flush(60) == 0


def deserializer(kind, registry, topic):
    if kind == "Avro":
        return AvroDeserializer(registry)
    if kind == "Json":
        return JSONDeserializer(None, schema_registry_client=registry)
    latest = registry.get_latest_version(f"{topic}-value").schema.schema_str
    texts, name = ({"row.proto": latest}, "dev.weir.Row") if "dev.weir" in latest else (samples.PROTOS, ORDER)
    # With a registry it follows the id and the indexes too, but in this release only to a message at the top.
    deserialize = ProtobufDeserializer(message_class(texts, name), {}, registry if name != ORDER else None)
    return lambda value, source: plain(deserialize(value, source))


def read(kind, broker, registry, topic):
    deserialize = deserializer(kind, registry, topic)
    consumer = Consumer({"bootstrap.servers": broker, "group.id": "oracle", "enable.auto.commit": False, "enable.partition.eof": True})
    consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
    while not (message := consumer.poll(60)).error():
        value = message.value() and deserialize(message.value(), SerializationContext(topic, MessageField.VALUE))
        print(json.dumps(value, default=spelled))


def file(codec, path, count):
    schema = json.loads(json.dumps(samples.ORDER_AVRO).replace('"Money"', json.dumps(samples.MONEY_AVRO), 1))
    with open(path, "wb") as out:
        fastavro.writer(out, schema, samples.orders(int(count)), codec=codec, sync_interval=4000)
    with open(path, "rb") as written:
        for order in fastavro.reader(written):
            print(json.dumps(order, default=spelled))


match sys.argv[1:]:
    case ["file", *rest]:
        file(*rest)
    case ["declare", kind, _, url, topic]:
        declare(kind, SchemaRegistryClient({"url": url}), topic)
    case [command, kind, broker, url, *rest]:
        {"write": write, "read": read}[command](kind, broker, SchemaRegistryClient({"url": url}), *rest)
