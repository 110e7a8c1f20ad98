"""What every section of `lake.toml` is made of."""

from typing import Annotated

import msgspec
from msgspec import Meta

Count = Annotated[int, Meta(ge=1, le=36_500)]
Positive = Annotated[float, Meta(gt=0)]
NotNegative = Annotated[float, Meta(ge=0)]
# Times are bounded, since clocks and timeouts overflow on a huge one. TOML can even say `inf`.
Seconds = Annotated[float, Meta(ge=0, le=7 * 86_400)]
PositiveSeconds = Annotated[float, Meta(gt=0, le=7 * 86_400)]


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass
