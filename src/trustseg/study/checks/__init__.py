"""Finding what is wrong with a study before anything is trained on it."""
