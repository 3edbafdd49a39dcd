# Krutrim Cloud's API.
credentials:
  - service: krutrim
    env: KRUTRIM_API_KEY
    optional: true
    inject:
      - { host: cloud.olakrutrim.com, llm: { api: openai } }
      # Model calls, which pass under --read-only.
      - host: cloud.olakrutrim.com
        methods: [POST]
        paths: ["/v1/chat/completions"]
        safe: true
