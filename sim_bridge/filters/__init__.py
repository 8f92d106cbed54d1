"""Action filters, which may change speed commands between the policy and the backend."""
