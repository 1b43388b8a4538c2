"""Reads a stack: what it waits for, which frame is the user's, and what to do about that wait.

Live gaps, live stalls and thread dumps all ask here, so they agree. Everything works on plain data.
"""
