"""Seeded records with a field of every type, in each format."""

import datetime
import decimal
import random
import uuid

MONEY_PROTO = """
syntax = "proto3";
package shop.common;
message Money { string currency = 1; sint64 cents = 2; }
"""

# The message that is written is neither the file's first nor at its top.
ORDER_PROTO = """
syntax = "proto3";
package shop;
import "common/money.proto";
import "confluent/type/decimal.proto";
import "google/protobuf/duration.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
import "google/type/date.proto";
message Key { int64 id = 1; }
message Events {
  message Cancelled { int64 id = 1; }
  message Order {
    enum State { NEW = 0; PAID = 1; LOST = -1; }
    message Line { string item = 1; repeated sfixed32 sizes = 2; common.Money price = 3; }
    int64 id = 1;
    string name = 2;
    optional int32 rank = 3;
    bool gift = 4;
    double weight = 5;
    float share = 6;
    bytes raw = 7;
    uint64 big = 8;
    State state = 9;
    repeated Line lines = 10;
    map<string, common.Money> totals = 11;
    repeated sint32 loose = 12 [packed = false];
    oneof payment { string card = 13; fixed64 account = 14; }
    google.protobuf.Timestamp at = 15;
    google.protobuf.Int64Value count = 16;
    google.protobuf.Duration took = 17;
    google.type.Date day = 18;
    confluent.type.Decimal price = 300;
  }
}
"""
PROTOS = {"common/money.proto": MONEY_PROTO, "order.proto": ORDER_PROTO}

MONEY_AVRO = {
    "type": "record",
    "name": "shop.Money",
    "fields": [{"name": "currency", "type": "string"}, {"name": "cents", "type": "long"}],
}
LINE_AVRO = {
    "type": "record",
    "name": "Line",
    "fields": [
        {"name": "item", "type": "string"},
        {"name": "sizes", "type": {"type": "array", "items": "int"}},
        {"name": "price", "type": ["null", "Money"]},
    ],
}
ORDER_AVRO = {
    "type": "record",
    "name": "shop.Order",
    "fields": [
        {"name": name, "type": kind}
        for name, kind in {
            "id": "long",
            "name": "string",
            "rank": ["int", "null"],
            "gift": "boolean",
            "weight": "double",
            "share": "float",
            "raw": "bytes",
            "ticket": {"type": "string", "logicalType": "uuid"},
            "state": {"type": "enum", "name": "State", "symbols": ["NEW", "PAID", "LOST"]},
            "lines": {"type": "array", "items": LINE_AVRO},
            "totals": {"type": "map", "values": "Money"},
            "at": ["null", {"type": "long", "logicalType": "timestamp-micros"}],
            "day": ["null", {"type": "int", "logicalType": "date"}],
            "price": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
            "fee": {"type": "fixed", "name": "Fee", "size": 5, "logicalType": "decimal", "precision": 9, "scale": 2},
        }.items()
    ],
}
ORDER_JSON = {"title": "Order", "type": "object", "properties": {"id": {"type": "integer"}, "name": {"type": "string"}}}


def orders(count):
    chance = random.Random(7)

    def maybe(value):
        return value if chance.random() < 0.7 else None

    def whole(bits):
        return chance.choice([0, 1, -1, 2 ** (bits - 1) - 1, -(2 ** (bits - 1)), chance.randrange(1000)])

    def text():
        return chance.choice(["", "plain", 'é"\\\n😀', "x" * 200])

    def some(make):
        return [make() for _ in range(chance.choice([0, 1, 3]))]

    def money():
        return {"currency": text(), "cents": whole(64)}

    def amount():
        return decimal.Decimal(chance.choice([0, -1, 127, 128, -129, 999_999_999])).scaleb(-2)

    epoch = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
    for number in range(count):
        yield {
            "id": number,
            "name": text(),
            "rank": maybe(whole(32)),
            "gift": chance.random() < 0.5,
            "weight": chance.choice([0.0, -0.1, 1e300]),
            "share": chance.choice([0.0, 0.5, -2.25]),
            "raw": chance.randbytes(chance.randrange(4)),
            "ticket": uuid.UUID(int=chance.getrandbits(128)),
            "state": chance.choice(["NEW", "PAID", "LOST"]),
            "lines": some(lambda: {"item": text(), "sizes": some(lambda: whole(32)), "price": maybe(money())}),
            "totals": dict(some(lambda: (text(), money()))),
            "at": maybe(epoch + datetime.timedelta(microseconds=chance.choice([0, -1, 1_769_850_000_250_000]))),
            "day": maybe(chance.choice([datetime.date(1, 1, 1), datetime.date(2026, 1, 31), datetime.date(9999, 12, 31)])),
            "price": amount(),
            "fee": amount(),
        }


def as_protobuf(order, message_class):
    number = order["id"]
    own = {name: value for name, value in order.items() if name not in ("ticket", "fee", "day", "price")}
    own |= {"big": [0, 2**64 - 1][number % 2], "loose": [-number] * (number % 3)}
    own |= [{}, {"card": ""}, {"account": 0}, {"card": "visa", "count": {"value": 0}, "took": {"seconds": 90}}][number % 4]
    if day := order["day"]:
        own["day"] = {"year": day.year, "month": day.month, "day": day.day}
    cents = int(order["price"].scaleb(2))
    unscaled = cents.to_bytes((cents + (cents < 0)).bit_length() // 8 + 1, "big", signed=True)
    return message_class(**own, price={"value": unscaled, "precision": 9, "scale": 2})
