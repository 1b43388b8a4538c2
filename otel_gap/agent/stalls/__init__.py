"""Notices work that has stopped, and says who blocks whom while it is still stuck."""
