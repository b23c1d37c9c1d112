"""The commands of the `gradwave` program, one to a file.

Each imports what is heavy inside its function, so that `--help` stays quick.
"""
