"""Reads traces: an export's spans, what each says under its convention, and the conversations that they make."""
