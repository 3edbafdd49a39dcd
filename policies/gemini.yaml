# Google's Gemini API, with a key in one of the variables that mean only Gemini.
credentials:
  - service: google
    env: [GEMINI_API_KEY, GOOGLE_GENERATIVE_AI_API_KEY]
    optional: true
    inject:
      - { host: generativelanguage.googleapis.com, header: x-goog-api-key, query: key, llm: { api: gemini } }
      # Model calls, which pass under --read-only.
      - host: generativelanguage.googleapis.com
        methods: [POST]
        paths: ["/*/models/*:generateContent", "/*/models/*:streamGenerateContent", "/*/models/*:countTokens", "/*/openai/chat/completions"]
        safe: true
