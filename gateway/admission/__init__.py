"""Whether a candidate may be called now: cooldowns, budgets, rate and concurrency limits."""
