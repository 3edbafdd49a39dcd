# Crush, with any of its 15 providers, at the hosts that it calls.
include:
  - anthropic
  - azure-openai
  - bedrock
  - cerebras
  - gemini
  - groq
  - huggingface
  - ionet
  - minimax
  - mistral
  - openai
  - openrouter
  - synthetic
  - vercel
  - zai
# Its metrics and its list of providers are on hosts that this policy does not allow.
sandbox_env:
  CRUSH_DISABLE_METRICS: "1"
  CRUSH_DISABLE_PROVIDER_AUTO_UPDATE: "1"
