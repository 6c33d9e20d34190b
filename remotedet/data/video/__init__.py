"""Video files and live streams, paired by time."""
