# Anthropic's API.
credentials:
  - service: anthropic
    env: ANTHROPIC_API_KEY
    optional: true
    inject:
      - { host: api.anthropic.com, header: x-api-key, llm: { api: anthropic } }
      # Model calls, which pass under --read-only.
      - host: api.anthropic.com
        methods: [POST]
        paths: ["/v1/messages", "/v1/messages/count_tokens"]
        safe: true
      # Claude Code will not start for the first time unless this answers.
      - { host: platform.claude.com, methods: [GET], paths: [/v1/oauth/hello] }
