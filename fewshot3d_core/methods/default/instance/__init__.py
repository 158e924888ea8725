"""The instance branch: propose every object, describe each, match it to the examples or reject it, and fit its box."""
