"""jaxopt, loaded on first use: it takes half a second, and nested MMA does not need it."""

import warnings
from functools import cache
from types import ModuleType


@cache
def load_jaxopt() -> ModuleType:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "JAXopt is no longer maintained", DeprecationWarning)
        import jaxopt
    return jaxopt
