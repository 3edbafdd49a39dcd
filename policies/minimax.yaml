# MiniMax's API, global and in China.
credentials:
  - service: minimax
    env: MINIMAX_API_KEY
    optional: true
    inject:
      - { host: api.minimax.io, header: x-api-key, llm: { api: anthropic } } # where Anthropic's clients put it
      - { host: api.minimaxi.com, header: x-api-key, llm: { api: anthropic } }
      # Model calls, which pass under --read-only.
      - host: api.minimax.io
        methods: [POST]
        paths: ["/anthropic/v1/messages", "/v1/chat/completions"]
        safe: true
      - host: api.minimaxi.com
        methods: [POST]
        paths: ["/anthropic/v1/messages", "/v1/chat/completions"]
        safe: true
