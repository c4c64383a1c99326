"""The search: Hypothesis draws layouts, seeds and chains of resumes, and each such *scenario* is checked as a cell."""
