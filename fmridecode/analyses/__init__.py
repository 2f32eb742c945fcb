"""One package for each question, and those that the questions share."""
