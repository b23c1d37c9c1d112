"""Child processes. ns-3 aborts on bad input and has one simulator to a process, so runs happen in these."""
