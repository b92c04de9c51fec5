"""What a field's annotation says about a whole number in it: is it a size, or a real parameter?"""

import annotationlib
import re
import sys
import types
import typing
from collections.abc import Iterator
from numbers import Integral
from typing import Any, Literal

import numpy as np

type Kind = Literal["whole", "real", "unknown"]

_WHOLE = (Integral, np.integer, typing.SupportsIndex)
_NOT_A_NUMBER = (str, types.NoneType)
_VAGUE = (Any, object, tuple, list)


def owner_of(cls: type, name: str) -> type | None:
    """The first class in `cls`'s order of inheritance that annotates `name`."""
    return next((base for base in cls.__mro__ if name in _annotations(base)), None)


def kind_of(cls: type, name: str) -> Kind:
    """The kind is "real" if the annotation admits a real number, and "whole" if it admits none."""
    owner = owner_of(cls, name) or cls
    kinds = set(_kinds(_annotations(owner)[name], owner))
    return "real" if "real" in kinds else "unknown" if "unknown" in kinds else "whole"


def _annotations(cls: type) -> dict[str, Any]:
    return annotationlib.get_annotations(cls, format=annotationlib.Format.FORWARDREF)


def _kinds(annotation: Any, owner: type) -> Iterator[Kind]:
    """The kind of each type that the annotation is made of."""
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if isinstance(annotation, str):
        yield from _kinds_in_text(annotation, owner)
    elif isinstance(annotation, annotationlib.ForwardRef):
        yield from _kinds_in_text(annotation.__forward_arg__, owner)
    elif isinstance(annotation, typing.TypeAliasType):
        value = annotationlib.call_evaluate_function(
            annotation.evaluate_value, annotationlib.Format.FORWARDREF
        )
        yield from _kinds(value, owner)
    elif isinstance(annotation, typing.NewType):
        yield from _kinds(annotation.__supertype__, owner)
    elif origin is Literal:
        yield "whole"
    elif parts:
        for part in parts[:1] if origin is typing.Annotated else parts:
            yield from _kinds(part, owner)
    elif annotation is ... or annotation is None:
        return
    elif annotation in _VAGUE or not isinstance(annotation, type):
        yield "unknown"
    elif annotation in _WHOLE or issubclass(annotation, (Integral, *_NOT_A_NUMBER)):
        yield "whole"
    else:
        yield "real"


def _kinds_in_text(text: str, owner: type) -> Iterator[Kind]:
    """An annotation in quotes, or with a name that only a type checker can find."""
    try:
        found = eval(text, vars(sys.modules[owner.__module__]))
    except Exception:
        found = text
    if not isinstance(found, str):
        yield from _kinds(found, owner)
    elif re.search(r"[Ff]loat|Array|ndarray", text):
        yield "real"
    else:
        yield "unknown"
