"""Shows a function's `**options` as typed, documented parameters."""

import inspect
import textwrap
from collections.abc import Callable, Iterable
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from stylebert.settings.base import ACCEPTED_TYPES, Settings


class _AsWritten(str):
    def __repr__(self) -> str:
        return str(self)


def _type_text(annotation: Any, metadata: Iterable[Any] = ()) -> str:
    """What a caller may pass, which is more than the type that the setting is stored as."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    for entry in metadata:
        if accepted := ACCEPTED_TYPES.get(getattr(entry, "func", None)):
            return "Data" if "Any]" in repr(annotation) or "Any," in repr(annotation) else accepted
    if origin is Annotated:
        return _type_text(arguments[0], arguments[1:])
    if origin in (Union, UnionType):
        return " | ".join(map(_type_text, arguments))
    if origin is Literal:
        return f"Literal[{', '.join(map(repr, arguments))}]"
    if origin is dict:
        return f"Mapping[{', '.join(map(_type_text, arguments))}]"
    return "None" if annotation is NoneType else annotation.__name__


def takes[Function: Callable[..., Any]](
    *kinds: type[Settings], without: Iterable[str] = ()
) -> Callable[[Function], Function]:
    """`help()` shows the result. Editors read the same from `__init__.pyi`, which `make stub` writes from it."""

    def document(function: Function) -> Function:
        signature = inspect.signature(function)
        parameters = {name: p for name, p in signature.parameters.items() if p.kind is not p.VAR_KEYWORD}
        lines = []
        for kind in kinds:
            required_first = sorted(kind.flags(), key=lambda name: not kind.model_fields[name].is_required())
            for name in (name for name in required_first if name not in (*parameters, *without)):
                field = kind.model_fields[name]
                is_plain = not field.is_required() and kind.shown_default(name) in (None, str(field.default))
                parameters[name] = inspect.Parameter(
                    name,
                    inspect.Parameter.KEYWORD_ONLY,
                    default=field.default if is_plain else _AsWritten("..."),
                    annotation=_AsWritten(_type_text(field.annotation, field.metadata)),
                )
                required = " (required, here or in `config`)" * field.is_required()
                lines += textwrap.wrap(f"{name}: {kind.help_for(name)}{required}", 104, subsequent_indent="    ")
        if "config" in parameters:
            lines.insert(0, "config: a YAML file of these options, which the arguments override")
        function.__signature__ = signature.replace(parameters=list(parameters.values()))  # type: ignore[attr-defined]
        function.__doc__ = f"{inspect.getdoc(function)}\n\nArgs:\n" + textwrap.indent("\n".join(lines), "    ")
        return function

    return document
