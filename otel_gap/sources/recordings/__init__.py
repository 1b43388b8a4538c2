"""JDK Flight Recorder files, from JDK 11 on, read without a JDK.

`values` decodes the format's numbers, strings and types, `chunks` finds events and constants in a file, and
`events` keeps those that the analysis needs.
"""

MAGIC = b"FLR\0"
NOT_HERE = "it is a flight recording, which holds no span: give it to otel-gap analyze, with the traces"
