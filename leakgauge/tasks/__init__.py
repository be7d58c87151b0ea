"""Prefect tasks: each loads its inputs, calls one function below, and stores its output."""
