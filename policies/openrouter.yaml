# OpenRouter.
credentials:
  - service: openrouter
    env: OPENROUTER_API_KEY
    optional: true
    inject:
      - { host: openrouter.ai, header: x-api-key, llm: { api: openai } } # where Anthropic's clients put it
      # Model calls, which pass under --read-only.
      - host: openrouter.ai
        methods: [POST]
        paths: ["/api/v1/chat/completions", "/api/v1/messages", "/api/v1/responses"]
        safe: true
