"""All that knows about JAX's internals and XLA: pytrees, batching, tracing and compiling."""
