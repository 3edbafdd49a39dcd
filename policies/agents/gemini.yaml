# Gemini CLI, with a Gemini API key or a Google account.
include:
  - gemini
agent:
  command: [gemini]
  install: npm install -g @google/gemini-cli
  sign_in: With a Google account, run `standin agent gemini --own-login`.
  seed:
    - file: ~/.gemini/settings.json
      set:
        general: { enableAutoUpdate: false, enableAutoUpdateNotification: false }
        privacy: { usageStatisticsEnabled: false }
        ide: { hasSeenNudge: true }
    - file: ~/.gemini/settings.json
      if: GEMINI_API_KEY
      set:
        security: { auth: { selectedType: gemini-api-key } }
  background:
    - play.googleapis.com
  own_login:
    terms: https://github.com/google-gemini/gemini-cli/blob/main/docs/resources/tos-privacy.md
    how: Open the address that it prints in your browser, and paste the code that it shows.
    instead_of: [google]
    allow:
      - { host: cloudcode-pa.googleapis.com, safe: true, llm: { api: gemini } }
      - { host: oauth2.googleapis.com, paths: [/token, /tokeninfo], safe: true }
      - { host: www.googleapis.com, methods: [GET], paths: [/oauth2/v2/userinfo] }
    seed:
      - file: ~/.gemini/settings.json
        set:
          security: { auth: { selectedType: oauth-personal } }
    sandbox_env:
      NO_BROWSER: "true"
files:
  home: private
  write: ["."]
  read:
    - ~/.agents/skills
    - ~/.gemini/GEMINI.md
    - ~/.gemini/agents
    - ~/.gemini/commands
    - ~/.gemini/keybindings.json
    - ~/.gemini/skills
sandbox_env:
  GEMINI_CLI_TRUST_WORKSPACE: "true"
  # Its own sandbox cannot start inside standin's.
  GEMINI_SANDBOX: "false"
