"""Base classes for the schemas of stored JSON files."""

from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, SerializerFunctionWrapHandler, model_serializer


def _unwrap_array_scalar(value: object) -> object:
    return np.asarray(value).tolist() if hasattr(value, "__array__") else value


#: A number that keeps its type, so that a count is not written as a float.
Number = Annotated[int | float, BeforeValidator(_unwrap_array_scalar)]
#: A JSON object whose keys another class defines, such as a Keras config.
JsonObject = dict[str, Any]


class StoredModel(BaseModel):
    """The schema of a stored JSON object. A field's alias is its stored key, so renaming a field changes no file."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", validate_by_name=True, serialize_by_alias=True, defer_build=True
    )

    @classmethod
    def from_stored(cls, content: JsonObject) -> Self:
        """Parses a JSON object with the stored keys."""
        return cls.model_validate(content)

    def to_stored(self) -> JsonObject:
        """Returns a JSON object with the stored keys."""
        return self.model_dump()


class SparseStoredModel(StoredModel):
    """A stored object with optional keys. A field that was neither read nor set is omitted when it is written."""

    @model_serializer(mode="wrap")
    def _drop_unset_fields(self, serialize: SerializerFunctionWrapHandler) -> JsonObject:
        content = serialize(self)
        for name, field in type(self).model_fields.items():
            if name not in self.model_fields_set:
                content.pop(field.alias or name, None)
        return content
