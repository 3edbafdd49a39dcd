# Cerebras inference.
credentials:
  - service: cerebras
    env: CEREBRAS_API_KEY
    optional: true
    inject:
      - { host: api.cerebras.ai, llm: { api: openai } }
      # Model calls, which pass under --read-only.
      - host: api.cerebras.ai
        methods: [POST]
        paths: ["/v1/chat/completions"]
        safe: true
