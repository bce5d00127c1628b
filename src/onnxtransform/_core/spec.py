"""The base class of the sources and of ``Output``."""

from dataclasses import fields

from onnxtransform._core.errors import short


class Spec:
    """A dataclass whose repr shows only the options that were set."""

    def __repr__(self) -> str:
        shown: list[str] = []
        for option in fields(self):  # type: ignore[arg-type]
            value = getattr(self, option.name)
            if not shown and not option.kw_only:
                shown.append(short(value))
            elif type(value) is not type(option.default) or value != option.default:
                shown.append(f"{option.name}={short(value)}")
        return f"{type(self).__name__}({', '.join(shown)})"


class Source(Spec):
    """The base class of ``Input``, ``Constant``, ``Text``, ``Image`` and ``Audio``."""
