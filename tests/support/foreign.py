"""A tensor of a framework that the Python package does not know."""

from typing import Any


class Foreign:
    def __init__(self, array: Any) -> None:
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__
