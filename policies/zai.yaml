# Z.ai's API.
credentials:
  - service: zai
    env: [ZAI_API_KEY, ZHIPU_API_KEY]
    optional: true
    inject:
      - { host: api.z.ai, header: x-api-key, llm: { api: openai } } # where Anthropic's clients put it
      # Model calls, which pass under --read-only.
      - host: api.z.ai
        methods: [POST]
        paths: ["/api/**/chat/completions", "/api/anthropic/v1/messages"]
        safe: true
