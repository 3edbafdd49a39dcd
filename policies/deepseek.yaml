# DeepSeek's API.
credentials:
  - service: deepseek
    env: DEEPSEEK_API_KEY
    optional: true
    inject:
      - { host: api.deepseek.com, header: x-api-key, llm: { api: openai } } # where Anthropic's clients put it
      # Model calls, which pass under --read-only.
      - host: api.deepseek.com
        methods: [POST]
        paths: ["/**/chat/completions", "/anthropic/v1/messages", "/anthropic/v1/messages/count_tokens"]
        safe: true
