"""What happens after each step: validation, the audit, the time budget and recording."""
