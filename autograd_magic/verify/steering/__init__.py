"""Run an unedited program as a remedy means it to run. A file for each sort of intervention."""
