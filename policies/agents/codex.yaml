# Codex, with an OpenAI API key or a ChatGPT sign-in.
include:
  - openai
allow:
  - host: auth.openai.com
    methods: [POST]
    paths: [/api/accounts/deviceauth/usercode, /api/accounts/deviceauth/token]
    safe: true
credentials:
  - service: chatgpt
    login:
      token_url: https://auth.openai.com/oauth/token
      callback_port: 1455
      # With an API key, that is used, and no sign-in is taken.
      unless: [openai]
      # So that one sign-in serves every project.
      file:
        path: ~/.codex/auth.json
        text: >-
          {"auth_mode": "chatgpt", "last_refresh": "{{now}}", "tokens": {"id_token": "{{id_token}}",
          "access_token": "{{access_token}}", "refresh_token": "{{refresh_token}}",
          "account_id": "{{claim.chatgpt_account_id}}"}}
    inject:
      - { host: chatgpt.com, paths: ["/backend-api/codex/**"], llm: { api: openai } }
      - { host: chatgpt.com, paths: ["/backend-api/wham/**"] }
      - host: chatgpt.com
        methods: [POST]
        paths: [/backend-api/codex/responses, /backend-api/codex/responses/compact]
        safe: true
agent:
  command: [codex]
  install: npm install -g @openai/codex
  sign_in: With a ChatGPT plan, sign in when Codex asks. The tokens stay outside the sandbox.
  seed:
    - file: ~/.codex/config.toml
      set:
        # Its own sandbox cannot start inside standin's.
        sandbox_mode: danger-full-access
        # OpenAI would fetch pages that no policy sees.
        web_search: disabled
        check_for_update_on_startup: false
        analytics: { enabled: false }
        # The daemon would copy the whole program into each project's home.
        features: { daemon_auto_start: false, apps: false, plugins: false }
        projects: { "${PWD}": { trust_level: trusted } }
    - file: ~/.codex/auth.json
      if: OPENAI_API_KEY
      set: { auth_mode: apikey, OPENAI_API_KEY: "${OPENAI_API_KEY}" }
  background:
    - ab.chatgpt.com
    - { host: chatgpt.com, paths: [/backend-api/codex/models] }
    - { host: raw.githubusercontent.com, paths: [/openai/codex/main/announcement_tip.toml] }
files:
  home: private
  write: ["."]
  read:
    - ~/.agents/skills
    - ~/.codex/AGENTS.md
    - ~/.codex/AGENTS.override.md
    - ~/.codex/agents
    - ~/.codex/prompts
    - ~/.codex/skills
