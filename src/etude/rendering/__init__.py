"""Messages to tokens and back: chat templates, call formats and grammars."""
