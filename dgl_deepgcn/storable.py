"""Objects that a saved model holds as JSON: tasks and estimators, a user's own too."""

from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, model_serializer

from dgl_deepgcn.errors import InputError

Kind = TypeVar("Kind", bound="Storable")
_CLASSES: dict[str, Any] = {}


class Storable(BaseModel):
    """Its fields are saved with its class's name. Loading imports nothing, so it runs no code."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        _CLASSES[cls.class_name()] = cls

    @classmethod
    def class_name(cls) -> str:
        """The name in files. A user's class never takes the place of one of ours."""
        is_built_in = cls.__module__.startswith("dgl_deepgcn.")
        return cls.__name__ if is_built_in else f"own.{cls.__name__}"

    @classmethod
    def subclass(cls: type[Kind], name: str) -> type[Kind]:
        """The class whose `class_name` is `name`."""
        found = _CLASSES.get(name)
        if found is not None and issubclass(found, cls):
            return found
        if name.startswith("own."):
            raise InputError(
                f"This needs your own class {name.removeprefix('own.')}. "
                "Use it from Python, after defining or importing that class."
            )
        raise InputError(f"This needs {name!r}, which comes with a newer dgl-deepgcn.")

    @model_serializer(mode="wrap")
    def _with_class_name(self, dump_fields: Any) -> dict[str, Any]:
        return {"class": self.class_name(), **dump_fields(self)}

    @classmethod
    def restored(cls: type[Kind], saved: Any) -> Kind:
        """The object that `model_dump` described. An object stands for itself."""
        if isinstance(saved, cls):
            return saved
        fields = dict(saved)
        return cls.subclass(fields.pop("class")).model_validate(fields)
