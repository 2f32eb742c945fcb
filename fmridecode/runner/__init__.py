"""The lifecycle of every question: tasks, locks, resume, shards, Spark and publishing."""
