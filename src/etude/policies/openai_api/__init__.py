"""The OpenAI protocol, as Etude serves it."""
