"""The model folder: its manifest, reading and writing; the built-in model."""
