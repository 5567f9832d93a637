"""Waymo messages through the protobuf library, with the fields that scoring reads."""

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_ENUMS = {"Kind": 5, "Level": 3, "Camera": 6}
# Each field as its number, name and type.
_MESSAGES = {
    "Box": "1 x double, 2 y double, 3 z double, 4 width double, 5 length double, "
    "6 height double, 7 heading double",
    "Label": "1 box Box, 3 type Kind, 4 id bytes, 5 level Level, 6 tracking_level Level, "
    "7 points int32, 11 camera bytes, 12 synced Box, 13 top_points int32",
    "Object": "1 label Label, 2 score float, 3 zone bool, 4 context bytes, 5 time int64, "
    "6 camera Camera",
    "Objects": "1 objects Object, 2 zones bytes",
    "Submission": "1 task int32, 2 name bytes, 5 description bytes, 11 results Objects, "
    "13 account bytes, 14 kind int32, 15 latency float",
}


def _classes(synced="Box"):
    file = descriptor_pb2.FileDescriptorProto(name="waymo_test.proto")
    kinds = descriptor_pb2.FieldDescriptorProto
    for name, size in _ENUMS.items():
        file.enum_type.add(
            name=name, value=[{"name": f"{name}{n}", "number": n} for n in range(size)]
        )
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, field, kind in map(
            str.split, fields.replace("synced Box", f"synced {synced}").split(", ")
        ):
            general = "enum" if kind in _ENUMS else "message" if kind in _MESSAGES else kind
            message.field.add(
                name=field,
                number=int(number),
                type=getattr(kinds, f"TYPE_{general.upper()}"),
                type_name=None if general == kind else f".{kind}",
                label=kinds.LABEL_REPEATED if name == "Objects" else kinds.LABEL_OPTIONAL,
            )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    found = [pool.FindMessageTypeByName(name) for name in ("Objects", "Submission")]
    return map(message_factory.GetMessageClass, found)


Objects, Submission = _classes()
# Takes a camera-synced box for plain bytes.
LidarObjects, _ = _classes("bytes")


def edited(path, target, change):
    """A copy of a file with `change` applied to each object. It drops one by returning False."""
    given = Objects.FromString(path.read_bytes()).objects
    kept = Objects(objects=[each for each in given if change(each) is not False])
    target.write_bytes(kept.SerializeToString())
    return target
