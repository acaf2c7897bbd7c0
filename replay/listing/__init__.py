"""The tasks, sessions or operations that a report's query selects, the latest first.

A line's figures count only what the query selects, so that the lines add up to the report.
"""
