"""Running a skill's scripts, confined."""
