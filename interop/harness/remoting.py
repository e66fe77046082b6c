"""Single requests in the broker's protocol, for set-up that would otherwise cost a JVM each."""

import json
import socket
import struct
from dataclasses import dataclass

# From this version on, routes come as standard JSON.
VERSION = 401


@dataclass(frozen=True)
class Response:
    code: int
    fields: dict[str, str]
    body: bytes


def request(host: str, port: int, code: int, body: bytes = b"", **fields: object) -> Response:
    text_fields = {key: str(value) for key, value in fields.items()}
    header = {"code": code, "language": "JAVA", "version": VERSION, "opaque": 1, "flag": 0}
    encoded = json.dumps(header | {"extFields": text_fields}).encode()
    with socket.create_connection((host, port), 10) as link, link.makefile("rb") as replies:
        lengths = struct.pack(">II", 4 + len(encoded) + len(body), len(encoded))
        link.sendall(lengths + encoded + body)
        length, header_length = struct.unpack(">II", replies.read(8))
        reply = json.loads(replies.read(header_length))
        content = replies.read(length - 4 - header_length)
    return Response(reply["code"], reply.get("extFields", {}), content)
