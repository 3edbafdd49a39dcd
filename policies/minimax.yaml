# MiniMax's API, global and in China.
credentials:
  - service: minimax
    env: MINIMAX_API_KEY
    optional: true
    inject:
      - api.minimax.io
      - api.minimaxi.com
      # Model calls, which pass under --read-only.
      - host: api.minimax.io
        methods: [POST]
        paths: ["/anthropic/v1/messages", "/v1/chat/completions"]
        safe: true
      - host: api.minimaxi.com
        methods: [POST]
        paths: ["/anthropic/v1/messages", "/v1/chat/completions"]
        safe: true
