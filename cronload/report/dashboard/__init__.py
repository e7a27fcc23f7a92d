"""The web pages over the run history: rendered here, with no script, and either served or exported."""
