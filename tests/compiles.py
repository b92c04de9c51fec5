"""Count the programs that XLA compiles."""

from contextlib import contextmanager

import jax


@contextmanager
def count_compiles():
    """A list that gains the name of each."""
    names = []

    def listen(event, duration, fun_name="", **details):
        if event.endswith("backend_compile_duration"):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
