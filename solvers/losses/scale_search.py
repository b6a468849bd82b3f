"""Finding the scale that equals the one which its own line's residuals give."""

import math
from dataclasses import dataclass

# Beyond this share of the scale, a gap is not rounding.
_ROUNDING_GAP = 1e-5


@dataclass
class ScaleSearch:
    """Secant steps on the gap between the two, kept between the scales tried on either side."""

    scale: float
    tolerance: float
    # How exact the next line must be, which is not very while the scale is far off.
    accuracy: float = 1e-3
    _low: float = 0.0
    _high: float = math.inf
    _earlier: tuple[float, float] | None = None

    def is_done(self, gap: float, rounding: float) -> bool:
        slack = self.tolerance * self.scale + rounding
        # Where the residuals' rounding is larger than was reckoned, the two sides meet first.
        met = self._high - self._low <= slack and abs(gap) <= _ROUNDING_GAP * self.scale
        return (met or abs(gap) <= slack) and self.accuracy <= self.tolerance

    def advance(self, gap: float) -> None:
        scale, low, high = self.scale, self._low, self._high
        if high - low <= abs(gap) * 1e-3 and abs(gap) > _ROUNDING_GAP * scale:
            low, high = 0.0, math.inf  # A rough line misjudged one of them.
        if abs(gap) > 10 * self.accuracy * scale:
            low, high = (scale, high) if gap > 0 else (low, scale)
        proposal, (last_scale, last_gap) = scale + gap, self._earlier or (scale, gap)
        if scale != last_scale and (slope := (gap - last_gap) / (scale - last_scale)) < 0:
            proposal = min(max(scale - gap / slope, proposal / 10), proposal * 10)
        if not low <= proposal <= high:
            proposal = (low + min(high, 4 * scale)) / 2
        doubt = min(abs(gap), high - low) / scale
        self.accuracy = max(self.tolerance, min(self.accuracy, 1e-2 * doubt))
        self.scale, self._low, self._high, self._earlier = proposal, low, high, (scale, gap)
