"""Prefect flows. They set the order of the tasks, and nothing else."""
