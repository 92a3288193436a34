"""Wraps lit's functions, whose parameters differ between versions."""

import functools
from typing import Any, Callable

Function = Callable[..., Any]


def wrap_function(owner: Any, name: str, wrapper: Function) -> None:
    """Makes `owner.name(...)` call `wrapper(original, ...)`, in place of any earlier wrapper.

    The replacement keeps the original's name, by which pickle finds it.
    """
    current = getattr(owner, name)
    original = getattr(current, "litguard_original", current)

    @functools.wraps(original)
    def call_wrapper(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    vars(call_wrapper)["litguard_original"] = original
    setattr(owner, name, call_wrapper)
