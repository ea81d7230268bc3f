"""Turn a descriptor set into the facts that let a policy name gRPC's fields."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message
from google.protobuf.descriptor import FieldDescriptor

from ftc.compile.rules.tables import GRPC_FIELD
from ftc.errors import FtcError
from ftc.language.values import show_fact

MAX_DEPTH = 4
MAX_FIELDS = 100_000
# The monitor reads these as what they are, without knowing their types.
_PLAIN = {
    getattr(FieldDescriptor, f"TYPE_{name}")
    for name in ("STRING", "BYTES", "INT32", "INT64", "UINT32", "FIXED32", "ENUM")
}


def facts(path: Path) -> str:
    pool = descriptor_pool.DescriptorPool()
    try:
        files = descriptor_pb2.FileDescriptorSet.FromString(path.read_bytes()).file
        described = [pool.AddSerializedFile(file.SerializeToString()) for file in files]
    except OSError as error:
        raise FtcError(f"cannot read {path}: {error.strerror}") from None
    except (message.DecodeError, TypeError):
        described = []
    lines = []
    for service in (s for file in described for s in file.services_by_name.values()):
        for method in service.methods:
            for row in _fields(method.input_type, (), ()):
                name = f"{service.full_name}/{method.name}"
                lines.append(show_fact(GRPC_FIELD, (name, *row)) + "\n")
                if len(lines) > MAX_FIELDS:
                    raise FtcError(f"{path} has over {MAX_FIELDS:,} fields; split it")
    if not lines:
        raise FtcError(
            f"{path} describes no field of a service's request; make it with "
            "protoc --include_imports --descriptor_set_out=FILE"
        )
    return "".join(lines)


def _fields(
    kind: Any, names: tuple[str, ...], numbers: tuple[str, ...]
) -> Iterator[tuple[str, str]]:
    for field in kind.fields:
        if field.is_repeated:
            continue
        name, number = (*names, field.name), (*numbers, str(field.number))
        if field.type in _PLAIN:
            yield ".".join(name), ".".join(number)
        elif field.type == FieldDescriptor.TYPE_MESSAGE and len(name) < MAX_DEPTH:
            yield from _fields(field.message_type, name, number)
