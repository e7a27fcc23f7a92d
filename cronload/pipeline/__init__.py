"""What users declare, and how it is found, checked and scheduled."""
