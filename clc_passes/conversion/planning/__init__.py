"""Plans: the order in which tiles start, and the pieces that long ones are cut into."""
