"""Span table -> gaps -> causes -> findings, on whole columns at once and with no I/O.

`partition.analyze_partition` looks at a table of whole traces, `stages.STAGES` join any number of such
parts, and `result.summarize` runs them in this process.
"""
