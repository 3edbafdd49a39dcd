# The default: every model provider whose key is found.
# AWS access keys open more than models, so they are used only if you name `bedrock`.
# Likewise GOOGLE_API_KEY is used only if you name `google`.
include:
  - claude
  - azure-openai
  - bedrock-api-key
  - cerebras
  - deepseek
  - gemini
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
