"""What every SQL destination does alike."""
