# OpenRouter.
credentials:
  - service: openrouter
    env: OPENROUTER_API_KEY
    optional: true
    inject:
      - openrouter.ai
      # Model calls, which pass under --read-only.
      - host: openrouter.ai
        methods: [POST]
        paths: ["/api/v1/chat/completions", "/api/v1/messages", "/api/v1/responses"]
        safe: true
