"""Searchers compared on stored validation curves."""
