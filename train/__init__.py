"""SB3 training: `train_agent`, and the `search-train` command over it."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from train.api import train_agent

__all__ = ["train_agent"]


def __getattr__(name: str) -> Any:
    if name != "train_agent":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from train.api import train_agent  # imports Numba

    return train_agent


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
