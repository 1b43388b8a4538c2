"""The two incidents, run for real, and the embedded broker that they need."""
