"""Backbones that turn images into logits."""
