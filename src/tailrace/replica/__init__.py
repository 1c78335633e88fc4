"""What a change means for the tables that one source fills, the same in every destination."""
