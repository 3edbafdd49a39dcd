# Cerebras inference.
credentials:
  - service: cerebras
    env: CEREBRAS_API_KEY
    optional: true
    inject:
      - api.cerebras.ai
      # Model calls, which pass under --read-only.
      - host: api.cerebras.ai
        methods: [POST]
        paths: ["/v1/chat/completions"]
        safe: true
