"""One run, as a child process makes it."""
