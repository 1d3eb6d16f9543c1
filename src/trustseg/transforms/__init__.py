"""Changing images: onto the network's grid and back, for augmentation, and to corrupt them."""
