"""What `serve` remembers of the traces that it analysed: the latest in memory, the rest in a database."""
