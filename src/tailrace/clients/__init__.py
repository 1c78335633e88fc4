"""Sessions with AWS and with database servers. They know nothing of items or tables."""
