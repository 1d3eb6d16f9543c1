"""Private. File formats to and from arrays with geometry; the only place that knows axis orders."""
