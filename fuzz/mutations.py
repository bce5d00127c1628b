"""Small random changes to bytes, text and protobuf messages."""

import re
from random import Random

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

EDGES = [
    0,
    1,
    2,
    3,
    7,
    63,
    64,
    65,
    255,
    1024,
    2**31 - 1,
    2**31,
    2**32,
    2**62,
    2**63 - 1,
    -1,
    -(2**63),
]
WORDS = [
    "",
    "x",
    "y",
    "w",
    "..",
    "../w",
    "/w",
    "\0",
    "\0encoded",
    "location",
    "offset",
    "length",
    "data",
]
WORDS += [
    "Constant",
    "If",
    "local",
    "F",
    "value",
    "1e999",
    "nan",
    "٣",
    " ",
    *"*:;(),[].",
    *map(str, EDGES),
]


def change_bytes(random: Random, data: bytes) -> bytes:
    changed = bytearray(data)
    for _ in range(random.choice([1, 1, 2, 8])):
        # Framing is dense at both ends, and weights fill the middle.
        at = int(random.betavariate(0.4, 0.4) * len(changed))
        other = random.randrange(len(changed) + 1)
        length = random.choice([0, 1, 1, 1, 2, 9, 5000])
        new = [random.randbytes(1), b"", b"\xff" * 9 + b"\x01", changed[other : other + length]]
        changed[at : at + length] = random.choice(new)
    return bytes(changed)


def change_text(random: Random, text: str) -> str:
    parts = re.split(r"(\W)", text)
    for _ in range(random.choice([1, 1, 2, 4])):
        parts[random.randrange(len(parts))] = random.choice(random.choice([WORDS, parts]))
    return "".join(parts)


def change_message(random: Random, root: Message) -> None:
    """Clears, sets or repeats one field, at any depth. The message stays well formed."""
    messages = [root]
    for message in messages:
        for field, value in message.ListFields():
            if field.message_type:
                messages += value if field.is_repeated else [value]
    message = random.choice(messages)
    present = [field for field, _ in message.ListFields()]
    field = random.choice(
        random.choice([present or message.DESCRIPTOR.fields, message.DESCRIPTOR.fields])
    )
    if random.random() < 0.2:
        message.ClearField(field.name)
    elif field.message_type:
        own = getattr(message, field.name)
        alike = [each for each in messages if field.message_type == each.DESCRIPTOR]
        data = random.choice(alike).SerializeToString() if alike else b""
        (own.add() if field.is_repeated else own).MergeFromString(data)
    else:
        pools = {
            FieldDescriptor.TYPE_STRING: WORDS,
            FieldDescriptor.TYPE_BYTES: [b"", b"\xff" * 2000],
        }
        value = random.choice(pools.get(field.type, [*EDGES, *range(28)]))
        try:
            if not field.is_repeated:
                setattr(message, field.name, value)
            else:
                at = random.randrange(len(getattr(message, field.name)) + 1)
                getattr(message, field.name)[at : at + 1] = [value]
        except ValueError:
            pass  # out of the field's range
