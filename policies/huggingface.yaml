# Hugging Face's inference router.
credentials:
  - service: huggingface
    env: HF_TOKEN
    optional: true
    inject:
      - router.huggingface.co
      # Model calls, which pass under --read-only.
      - host: router.huggingface.co
        methods: [POST]
        paths: ["/**/chat/completions"]
        safe: true
