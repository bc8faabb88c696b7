"""One run: its data, its epochs, its evaluation and its files."""
