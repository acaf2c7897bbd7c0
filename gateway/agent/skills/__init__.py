"""Skills: folders with a `SKILL.md`, which the model reads when one fits the task.

manifest    what a SKILL.md says of itself; pure
gates       whether a skill can work here
discovery   which folders are searched, and which skill wins a name
"""
