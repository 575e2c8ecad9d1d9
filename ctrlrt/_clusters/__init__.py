"""Member clusters, which join and leave while the manager runs."""
