"""Make a repair take effect in a running program, and take it back."""
