# Synthetic's API.
credentials:
  - service: synthetic
    env: SYNTHETIC_API_KEY
    optional: true
    inject:
      - { host: api.synthetic.new, header: x-api-key, llm: { api: openai } } # where Anthropic's clients put it
      # Model calls, which pass under --read-only.
      - host: api.synthetic.new
        methods: [POST]
        paths: ["/**/chat/completions", "/anthropic/v1/messages"]
        safe: true
