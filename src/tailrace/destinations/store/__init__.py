"""What makes a destination of a store without transactions. Subclass `journal.TableStore`."""
