"""The worker: its stream to the master, its cache of rows, and its compute loop."""
