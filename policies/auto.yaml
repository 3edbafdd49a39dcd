# The default: every model provider whose key is found.
# AWS access keys open more than models, so they are used only if you name `bedrock`.
include:
  - azure-openai
  - bedrock-api-key
  - cerebras
  - claude
  - deepseek
  - google
  - groq
  - huggingface
  - ionet
  - krutrim
  - minimax
  - mistral
  - openai
  - openrouter
  - synthetic
  - vercel
  - xai
  - zai
