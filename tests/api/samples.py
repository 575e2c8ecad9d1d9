"""Random objects that fit an OpenAPI schema. They owe nothing to the models that must round-trip them."""

import base64

from ctrlrt import Model

TEXTS = ["", "a", "0", "true", "naïve ☃", 'say "hi"\n']
NUMBERS = [0, 1, -7, 2**53 + 1]
NAMED = {
    "Time": ["2026-01-02T03:04:05Z"],
    "MicroTime": ["2026-01-02T03:04:05.000000Z", "2026-01-02T03:04:05.000120Z"],
    "Quantity": ["0", "100m", "1536Mi", "1e3"],
    "IntOrString": [0, 8080, "8080", "25%"],
    "RawExtension": [{}, {"a": None, "b": [{}]}],
    "FieldsV1": [{"f:spec": {".": {}}}],
    "JSON": [0, "", [None], {"a": None}],
    "JSONSchemaPropsOrBool": [True, False, {"type": "string"}],
    "JSONSchemaPropsOrArray": [{"type": "string"}, [{"type": "string"}]],
    "JSONSchemaPropsOrStringArray": [{"type": "string"}, ["a"]],
}


class Sampler:
    """`density` is the chance that an optional property is there. At 1, every list and map has an item."""

    def __init__(self, random, density, schemas=None):
        self.random, self.density, self.schemas = random, density, schemas

    def sample(self, schema, entered=()):
        choose = self.random.choice
        if reference := schema.get("allOf", [schema])[0].get("$ref", "").rpartition("/")[2]:
            if named := NAMED.get(reference.rpartition(".")[2]):
                return choose(named)
            struct = {"properties": {}} | self.schemas[reference]
            return {} if reference in entered else self.sample(struct, (*entered, reference))
        if schema.get("nullable") and self.random.random() > self.density:
            return None
        if schema.get("x-kubernetes-int-or-string"):
            return choose(NAMED["IntOrString"])
        count = 1 if self.density == 1 else self.random.randrange(3)
        match schema.get("type"), schema.get("format"):
            case "object", _ if "properties" in schema:
                return {
                    name: self.sample(child, entered)
                    for name, child in schema["properties"].items()
                    if name in schema.get("required", ()) or self.random.random() < self.density
                }
            case "object", _ if isinstance(values := schema.get("additionalProperties"), dict):
                return {f"some_key/{number}": self.sample(values, entered) for number in range(count)}
            case "object", _:
                return choose(NAMED["RawExtension"])
            case "array", _:
                return [self.sample(schema["items"], entered) for _ in range(count)]
            case "string", "byte":
                return base64.b64encode(b"\xfb\xff" + self.random.randbytes(count)).decode()
            case "string", "date-time":
                return choose(NAMED["Time"])
            case "string", _:
                return choose(TEXTS)
            case "integer", _:
                return choose(NUMBERS)
            case "number", _:
                return choose([*NUMBERS, 0.5])
            case "boolean", _:
                return choose([True, False])
        return choose(NAMED["JSON"])


def untyped_fields(value):
    """The names that a model, or one inside it, kept without knowing them."""
    if isinstance(value, Model):
        return [*value.model_extra, *untyped_fields(vars(value))]
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [name for child in children for name in untyped_fields(child)]
