"""The bundled weights: resolving, completing from a base, bundling and converting checkpoints."""
