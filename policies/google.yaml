# Google's Gemini API, with a key in GOOGLE_API_KEY too.
# That variable may hold a key for any of Google's APIs, so it is read only if you name `google`.
include:
  - gemini
credentials:
  - service: google-api-key
    env: GOOGLE_API_KEY
    optional: true
    inject:
      - { host: generativelanguage.googleapis.com, header: x-goog-api-key, query: key, llm: { api: gemini } }
      # Model calls, which pass under --read-only.
      - host: generativelanguage.googleapis.com
        methods: [POST]
        paths: ["/*/models/*:generateContent", "/*/models/*:streamGenerateContent", "/*/models/*:countTokens", "/*/openai/chat/completions"]
        safe: true
