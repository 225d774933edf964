"""Croupier behind a real nginx."""
