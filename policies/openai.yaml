# OpenAI's API.
credentials:
  - service: openai
    env: [OPENAI_API_KEY, CODEX_API_KEY] # Codex reads only the second
    optional: true
    inject:
      - { host: api.openai.com, llm: { api: openai } }
      # Model calls, which pass under --read-only.
      - host: api.openai.com
        methods: [POST]
        paths: ["/v1/chat/completions", "/v1/responses", "/v1/responses/compact", "/v1/embeddings"]
        safe: true
