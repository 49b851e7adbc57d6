"""What most layers share: showing their settings, and being a function of `nn.functional`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._core.tensor import Tensor
from .module import Module


def listed(module: Module, names: str, **usual: Any) -> str:
    """Attributes as `extra_repr` shows them: `names`, and then those that differ from their `usual` values.

    A name after a star is shown as its value alone, and `bias` as whether there is one.
    """

    def value(name: str) -> Any:
        found = getattr(module, name)
        return found is not None if name == "bias" and (found is None or isinstance(found, Tensor)) else found

    shown = [*names.split(), *(name for name, expected in usual.items() if value(name) != expected)]
    return ", ".join(f"{value(name[1:])}" if name[0] == "*" else f"{name}={value(name)}" for name in shown)


class FunctionLayer(Module):
    """Calls `function(input, **settings)`, where the settings are the attributes that `_keep` made.

    `shown` names what `repr` lists, if that is not all of them.
    """

    _function: Any
    _setting_names: tuple[str, ...] = ()
    _shown: str | None = None

    def __init_subclass__(cls, function: Any = None, shown: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if function is not None:
            cls._function, cls.__doc__ = staticmethod(function), cls.__doc__ or function.__doc__
        if shown is not None:
            cls._shown = shown

    def _keep(self, **settings: Any) -> None:
        if "_modules" not in vars(self):
            Module.__init__(self)
        vars(self).update(settings, _setting_names=(*self._setting_names, *settings))

    def _settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._setting_names}

    def _call_function(self, input: Tensor) -> Any:
        return self._function(input, **self._settings())

    forward: Callable[..., Any] = _call_function  # typed loosely, since some subclasses take more inputs

    def extra_repr(self) -> str:
        if self._shown is not None:
            return listed(self, self._shown)
        names = " ".join(name for name in self._setting_names if name != "inplace")
        return listed(self, names, inplace=False) if "inplace" in self._setting_names else listed(self, names)
