# Codex, with an OpenAI API key.
# Signing in with ChatGPT is not covered: it would leave real tokens in the sandbox.
include:
  - openai
