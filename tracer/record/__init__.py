"""From requests and answers to runs: masking, grouping, building steps, and writing beside the agent."""
