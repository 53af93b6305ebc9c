"""The schema of `assets.extra/signatures.json`, which holds the result of `Exported.describe`."""

from pydantic import RootModel

from tfwatchtime.storage.stored_model import StoredModel


class TensorSpec(StoredModel):
    """The type and shape of an input or output. None in `shape` is a dimension of any size."""

    dtype: str
    shape: list[int | None]

    def format_row_type(self) -> str:
        """Returns the type and the shape without the batch dimension, such as `float32` or `int64[3]`."""
        return f"{self.dtype}{self.shape[1:] or ''}"


class Signature(StoredModel):
    """The inputs and outputs of one serving signature, by name."""

    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]


class SignatureManifest(RootModel[dict[str, Signature]]):
    """A version's signatures, by name."""

    @property
    def default_signature(self) -> Signature:
        """The signature that serves a request which names none."""
        return self.root["serving_default"]
