"""The half that runs inside the user's process. It must never harm its host."""
