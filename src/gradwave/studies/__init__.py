"""A study from start to end: its runs, its progress, its plan and its repetition."""
