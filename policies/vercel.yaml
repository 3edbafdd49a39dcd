# Vercel's AI Gateway.
credentials:
  - service: vercel
    env: VERCEL_API_KEY
    optional: true
    inject:
      - ai-gateway.vercel.sh
      # Model calls, which pass under --read-only.
      - host: ai-gateway.vercel.sh
        methods: [POST]
        paths: ["/v1/chat/completions", "/v1/messages", "/v1/responses"]
        safe: true
