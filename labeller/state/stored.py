"""The base class and field types of stored state. Add only optional fields to it, and change none."""

import math
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field
from typing_extensions import Self

# Per host. They bound what an untrusted annotation can make its reader build.
MAX_GPU_COUNT = 4096
MAX_DEVICE_COUNT = 4096

Uint64 = Annotated[int, Field(ge=0, lt=1 << 64)]
GpuCount = Annotated[int, Field(ge=0, le=MAX_GPU_COUNT)]
# Seconds since 1970.
Timestamp = Annotated[float, Field(ge=0, allow_inf_nan=False)]


def truncate_time(seconds: float) -> float:
    """Return `seconds` in whole milliseconds, which keep the annotation short."""
    return math.floor(seconds * 1000) / 1000


class StoredModel(BaseModel):
    """Field names are the JSON keys. Unknown keys are ignored, and default values are not stored."""

    model_config = ConfigDict(frozen=True)

    @classmethod
    def from_attributes(cls, source: object, **overrides: object) -> Self:
        """Return a model whose fields are `overrides`, or else the attributes of `source`, unvalidated."""
        values = {name: getattr(source, name) for name in cls.model_fields.keys() - overrides.keys()}
        return cls.model_construct(None, **values, **overrides)

    def copy_with(self, **changes: object) -> Self:
        """Return a copy in which the fields named in `changes` are replaced."""
        return self.model_copy(update=changes)
