"""HTTP: OpenAI's chat protocol, and a page to talk on."""
