"""What the package raises. Each message is the compiler's or the compiled library's own."""


class IngotError(RuntimeError):
    """The base of the other errors."""


class ModelError(IngotError):
    """The model, a file or an option is wrong or unsupported."""


class InputError(IngotError, ValueError):
    """A tensor is missing, or has a type, a shape, a place or a value that the model refuses."""


class MachineError(IngotError):
    """The machine lacks something: a toolchain, a driver, the right GPU, memory or disk."""


class FallbackWarning(UserWarning):
    """A graph from `torch.compile` runs in PyTorch instead."""
