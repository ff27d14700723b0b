"""Change the text of cells and modules."""
