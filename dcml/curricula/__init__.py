"""Which classes, pairs and examples an epoch's episodes may hold. Only given labels come in here."""
