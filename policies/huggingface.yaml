# Hugging Face's inference router.
credentials:
  - service: huggingface
    env: HF_TOKEN
    optional: true
    inject:
      - { host: router.huggingface.co, llm: { api: openai } }
      # Model calls, which pass under --read-only.
      - host: router.huggingface.co
        methods: [POST]
        paths: ["/**/chat/completions"]
        safe: true
