"""Owning an output folder: locking it, recording what is written there, and keeping what people made."""
