"""The home of the methods that `_ops` attaches to `Tensor`. `methods.pyi` lists them for editors."""


class TensorMethods:
    __slots__ = ()
