"""The suite that is used when no file is named. Its models are made or fetched on first use."""
