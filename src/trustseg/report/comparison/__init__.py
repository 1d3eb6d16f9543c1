"""The page, tables and figures of `compare`."""
