# The default: every model provider whose key is found.
include:
  - anthropic
  - azure-openai
  - bedrock-api-key
  - cerebras
  - deepseek
  - google
  - groq
  - huggingface
  - ionet
  - minimax
  - mistral
  - openai
  - openrouter
  - synthetic
  - vercel
  - xai
  - zai
