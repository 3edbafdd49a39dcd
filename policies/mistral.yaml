# Mistral's API.
credentials:
  - service: mistral
    env: MISTRAL_API_KEY
    optional: true
    inject:
      - { host: api.mistral.ai, llm: { api: openai } }
      # Model calls, which pass under --read-only.
      - host: api.mistral.ai
        methods: [POST]
        paths: ["/v1/chat/completions", "/v1/fim/completions", "/v1/embeddings"]
        safe: true
