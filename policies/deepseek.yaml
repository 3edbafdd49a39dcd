# DeepSeek's API.
credentials:
  - service: deepseek
    env: DEEPSEEK_API_KEY
    optional: true
    inject:
      - api.deepseek.com
      # Model calls, which pass under --read-only.
      - host: api.deepseek.com
        methods: [POST]
        paths: ["/**/chat/completions", "/anthropic/v1/messages"]
        safe: true
