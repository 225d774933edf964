"""The manual: its links lead somewhere, and the tutorial does what it says."""
