"""Span table -> gaps -> causes -> findings, on whole columns at once and with no I/O.

`partition.analyze_partition` looks at a table of whole traces, and `result.summarize` joins any
number of such parts.
"""
