# Vercel's AI Gateway.
credentials:
  - service: vercel
    env: [VERCEL_API_KEY, AI_GATEWAY_API_KEY]
    optional: true
    inject:
      - { host: ai-gateway.vercel.sh, header: x-api-key, llm: { api: openai } } # where Anthropic's clients put it
      # Model calls, which pass under --read-only.
      - host: ai-gateway.vercel.sh
        methods: [POST]
        paths:
          - /v1/chat/completions
          - /v1/embeddings
          - /v1/messages
          - /v1/messages/count_tokens
          - /v1/responses
          - /v*/ai/language-model # Vercel's own SDK
          - /v*/ai/embedding-model
        safe: true
