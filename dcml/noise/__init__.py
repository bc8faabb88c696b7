"""Synthetic label noise for the training classes."""
