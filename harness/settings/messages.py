"""What crosses the network."""

from typing import Annotated, Literal

from pydantic import Field

from gradwave.harness.settings.base import MAX_MESSAGE_BYTES, Count, Section


class MessagesSettings(Section):
    codec: Literal["none"] = "none"
    """How updates are encoded."""
    size_bytes: Annotated[Count, Field(le=MAX_MESSAGE_BYTES)] | None = None
    """The size of every model and update. By default it comes from the tensors."""
