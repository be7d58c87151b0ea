"""Targets, judges, and the evaluation and proxy models."""
