"""What `gradwave validate` measures: simulation against theory, and engine against engine."""
