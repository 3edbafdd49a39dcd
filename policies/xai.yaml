# xAI's API.
credentials:
  - service: xai
    env: XAI_API_KEY
    optional: true
    inject:
      - { host: api.x.ai, llm: { api: openai } }
      # Model calls, which pass under --read-only.
      - host: api.x.ai
        methods: [POST]
        paths: ["/v1/chat/completions", "/v1/responses"]
        safe: true
