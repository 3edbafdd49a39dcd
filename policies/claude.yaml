# Claude Code, with an API key or with a subscription.
# For a subscription, run `claude setup-token` outside the sandbox and export what it prints.
include:
  - anthropic
credentials:
  - service: claude
    env: CLAUDE_CODE_OAUTH_TOKEN
    optional: true
    inject:
      - { host: api.anthropic.com, llm: { api: anthropic } }
      # Model calls, which pass under --read-only.
      - host: api.anthropic.com
        methods: [POST]
        paths: ["/v1/messages", "/v1/messages/count_tokens"]
        safe: true
      # Claude Code will not start for the first time unless this answers.
      - { host: platform.claude.com, methods: [GET], paths: [/v1/oauth/hello] }
