"""A regular package, lest the `tests` that IPython 7 puts on the path come first."""
