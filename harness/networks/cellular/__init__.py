"""One base station and its workers, whose rates follow their channels."""
