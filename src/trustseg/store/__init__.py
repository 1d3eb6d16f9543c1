"""Saving and loading models: the model folder and the export folder."""
