"""Sweep definitions, and their translation to Optuna."""
