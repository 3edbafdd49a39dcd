# io.net's IO Intelligence.
credentials:
  - service: ionet
    env: [IONET_API_KEY, IOINTELLIGENCE_API_KEY]
    optional: true
    inject:
      - { host: api.intelligence.io.solutions, llm: { api: openai } }
      # Model calls, which pass under --read-only.
      - host: api.intelligence.io.solutions
        methods: [POST]
        paths: ["/api/v1/chat/completions"]
        safe: true
