# Google's Gemini API.
credentials:
  - service: google
    env: GEMINI_API_KEY
    optional: true
    inject:
      - { host: generativelanguage.googleapis.com, header: x-goog-api-key, query: key }
      # Model calls, which pass under --read-only.
      - host: generativelanguage.googleapis.com
        methods: [POST]
        paths: ["/*/models/*:generateContent", "/*/models/*:streamGenerateContent", "/*/models/*:countTokens", "/*/openai/chat/completions"]
        safe: true
