"""From a folder of text, or the hub, to the tokens that a language model trains on."""
