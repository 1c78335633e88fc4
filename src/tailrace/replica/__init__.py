"""What a change means for the tables that one source fills. It is the same in every destination."""
