"""A network as an ONNX graph: converting it, and running it without torch."""
