"""From an image to a prediction: the sources of maps, the model, and running a source to fit its trust."""
