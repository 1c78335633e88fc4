"""Items become Arrow columns, under their table's rules."""
