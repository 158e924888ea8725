"""The support bank: its SQLite file, its feature cache, and the model fitted to it."""
