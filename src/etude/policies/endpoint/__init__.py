"""The OpenAI protocol, as an endpoint. `etude serve` and the training of a user's own agent both speak it."""
