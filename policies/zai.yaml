# Z.ai's API.
credentials:
  - service: zai
    env: ZAI_API_KEY
    optional: true
    inject:
      - api.z.ai
      # Model calls, which pass under --read-only.
      - host: api.z.ai
        methods: [POST]
        paths: ["/api/**/chat/completions", "/api/anthropic/v1/messages"]
        safe: true
