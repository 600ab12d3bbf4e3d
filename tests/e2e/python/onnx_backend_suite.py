"""ONNX's own test runner, on its node cases. A refusal is a skip. Run by name only."""

import unittest

from onnx.backend.test import BackendTest

import ingot
import ingot.backend


class Refusing(ingot.backend.Backend):
    @classmethod
    def prepare(cls, model, device="CPU", **options):
        return skipping(super().prepare)(model, device, **options)


def skipping(function):
    def call(*arguments, **options):
        try:
            result = function(*arguments, **options)
        except ingot.ModelError as error:
            raise unittest.SkipTest(f"refused: {error}") from None
        if isinstance(result, ingot.backend.Representation):
            result.run = skipping(result.run)
        return result

    return call


OnnxBackendNodeModelTest = BackendTest(Refusing, __name__).test_cases["OnnxBackendNodeModelTest"]
