# Synthetic's API.
credentials:
  - service: synthetic
    env: SYNTHETIC_API_KEY
    optional: true
    inject:
      - api.synthetic.new
      # Model calls, which pass under --read-only.
      - host: api.synthetic.new
        methods: [POST]
        paths: ["/**/chat/completions", "/anthropic/v1/messages"]
        safe: true
