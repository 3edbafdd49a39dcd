# Krutrim Cloud's API.
credentials:
  - service: krutrim
    env: KRUTRIM_API_KEY
    optional: true
    inject:
      - cloud.olakrutrim.com
      # Model calls, which pass under --read-only.
      - host: cloud.olakrutrim.com
        methods: [POST]
        paths: ["/v1/chat/completions"]
        safe: true
