"""Read hosts' transcripts, and report which skills were loaded, unused or missed."""
