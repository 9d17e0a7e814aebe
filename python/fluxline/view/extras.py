"""The libraries that only `fluxline render` needs."""

import importlib
from typing import Any

from fluxline.errors import InvalidError


def require(module: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InvalidError(f"{purpose} need more: pip install av scikit-image") from None
