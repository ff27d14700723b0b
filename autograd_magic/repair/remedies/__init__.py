"""Propose edits, each with what it means. None is trusted until it has been run."""
