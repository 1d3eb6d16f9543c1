"""Reading and writing file formats. The only place that knows their axis orders."""
