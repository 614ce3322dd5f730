"""The leaderboard: what is evaluated (`plan`), the stored entries (`board`), and the `page`.

`learners` declares the rows that are trained from scratch.
"""
