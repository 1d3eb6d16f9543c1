"""A study: its cases, raters and structures, and how they are split."""
