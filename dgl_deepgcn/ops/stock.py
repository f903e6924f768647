"""Tells the package's own code from a user's, which no shortcut may skip or show half a result."""

from typing import Any, ClassVar

from torch import nn

_HARMLESS = frozenset(["extra_repr", "reset_parameters", "conv_parameters", "parameter_groups"])
_CONTAINERS_AND_NORMS = frozenset([nn.ModuleList, nn.ParameterList, nn.LayerNorm])


class Stock(nn.Module):
    """A module that knows whether its class computes what the package wrote.

    The package's classes say `stock=True`. A subclass that overrides nothing inherits that.
    """

    is_stock: ClassVar[bool] = False
    method_names: ClassVar[frozenset[str]] = frozenset()  # that an override could change
    _written_as: ClassVar[type]  # the package's class that this one is or extends

    def __init_subclass__(cls, stock: bool = False, **options: Any) -> None:
        super().__init_subclass__(**options)
        if stock:
            names = (name for name in dir(cls) if not name.startswith("__") or name == "__call__")
            computing = (name for name in names if _is_code(getattr(cls, name, None)))
            cls.is_stock, cls.method_names = True, frozenset(computing) - _HARMLESS
            cls._written_as = cls
        elif cls.is_stock:
            original = cls._written_as
            cls.is_stock = all(
                _function(cls, name) is _function(original, name) for name in cls.method_names
            )

    def train(self, mode: bool = True) -> Any:
        """As `nn.Module.train`, whose checks add a quarter to a small epoch on a GPU."""
        if not isinstance(mode, bool):
            return super().train(mode)
        self.__dict__["training"] = mode
        for child in self._modules.values():
            if child is not None:
                child.train(mode)
        return self


def _is_code(attribute: Any) -> bool:
    return callable(attribute) or isinstance(attribute, property)


def _function(kind: type, name: str) -> Any:
    attribute = getattr(kind, name)
    return getattr(attribute, "__func__", attribute)  # a class method is bound anew each time


def is_watched(module: nn.Module) -> bool:
    """Whether a call of `module` runs more than its class's `forward`."""
    hooks = nn.modules.module
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or "forward" in module.__dict__
        or hooks._global_forward_hooks
        or hooks._global_forward_pre_hooks
        or hooks._global_backward_hooks
        or hooks._global_backward_pre_hooks
    )


def runs_stock_code(module: nn.Module) -> bool:
    """Whether no user's class, function or hook is part of `module`."""
    if isinstance(module, Stock):
        if not module.is_stock or any(map(callable, vars(module).values())):
            return False
    elif type(module) not in _CONTAINERS_AND_NORMS:
        return False
    if is_watched(module):
        return False
    for child in module._modules.values():
        if child is not None and not runs_stock_code(child):
            return False
    return True
