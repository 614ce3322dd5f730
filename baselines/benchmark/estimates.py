"""A mean with its 95% interval."""

import math
import re
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Self, override

import numpy as np
from pydantic import PlainSerializer
from scipy.special import stdtrit

from baselines.benchmark.html_fragments import format_paragraph
from search_envs.config.settings import to_json
from search_envs.utils.arrays import Array

_MAX_DECIMALS = 6


@dataclass(frozen=True)
class Estimate:
    """A mean with its 95% confidence interval.

    Attributes:
        mean: The sample mean.
        margin: Half the interval's width, from Student's t; infinite for one sample.
        unpenalized: If the mean includes a penalty for lost vehicles, the estimate without it.
            The text then shows both.
    """

    mean: float
    margin: float
    unpenalized: Estimate | None = field(default=None, kw_only=True, repr=False)

    @classmethod
    def from_samples(cls, samples: Any) -> Estimate:
        """Return the estimate of the mean of `samples`, numbers of shape (n,)."""
        values = np.asarray(samples, np.float64)
        return cls(float(values.mean()), float(compute_margin(values)))

    def attach_unpenalized(self, unpenalized: Estimate) -> Self:
        """Return a copy that also shows `unpenalized`, or this estimate if the two are equal."""
        is_equal = (self.mean, self.margin) == (unpenalized.mean, unpenalized.margin)
        return self if is_equal else replace(self, unpenalized=unpenalized)

    @property
    def low(self) -> float:
        """The lower end of the interval."""
        return self.mean - self.margin

    @property
    def high(self) -> float:
        """The upper end of the interval."""
        return self.mean + self.margin

    @override
    def __format__(self, spec: str) -> str:
        """Format as "mean ± margin" by `spec`, adding decimals until the margin is not 0."""
        spec = spec or ".2f"
        suffix = f" ({self.unpenalized:{spec}} before the loss penalty)" if self.unpenalized else ""
        if (fixed := re.fullmatch(r"(.*\.)(\d+)f", spec)) and self.margin >= 10**-_MAX_DECIMALS:
            decimals = int(fixed[2])
            while round(self.margin, decimals) == 0:
                decimals += 1
            spec = f"{fixed[1]}{decimals}f"
        return f"{self.mean:{spec}} ± {self.margin:{spec.lstrip('+')}}{suffix}"

    @override
    def __str__(self) -> str:
        return format(self)

    def _repr_html_(self) -> str:
        return format_paragraph(f"{self} (mean ± half of its 95% interval)")


type StoredEstimate = Annotated[Estimate, PlainSerializer(to_json)]


def compute_margin(samples: Array) -> Array:
    """Return the 95% margin of the mean of `samples`, shape (n, ...), as float64 of shape (...)."""
    sample_count = len(samples)
    if sample_count < 2:
        return np.full(samples.shape[1:], math.inf)
    deviation = samples.std(axis=0, ddof=1, dtype=np.float64)
    return np.asarray(stdtrit(sample_count - 1, 0.975) * deviation / math.sqrt(sample_count))
