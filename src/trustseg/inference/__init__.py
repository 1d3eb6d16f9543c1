"""Private, except for Model and Prediction, which the top-level package exports."""
