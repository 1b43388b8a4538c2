"""One look at every thread and task for the stall watch: what each waits for, and who owns that."""
