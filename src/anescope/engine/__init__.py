"""What is known of the Neural Engine: chips, arithmetic, support, cost and the planner."""
