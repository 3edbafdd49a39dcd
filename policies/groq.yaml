# Groq's API.
credentials:
  - service: groq
    env: GROQ_API_KEY
    optional: true
    inject:
      - { host: api.groq.com, llm: { api: openai } }
      # Model calls, which pass under --read-only.
      - host: api.groq.com
        methods: [POST]
        paths: ["/openai/v1/chat/completions"]
        safe: true
