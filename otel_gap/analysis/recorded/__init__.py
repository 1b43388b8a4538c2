"""Evidence from flight recordings.

`matching` gives each recording to a process, whose `timeline` says what each thread did when.
`activities` and `samples` interpret its events, and `join` sets it against the process's spans:
`threads` decides whose each event is, and `evidence` is what the rest of the analysis asks.
"""
