# Codex, with an OpenAI API key or a ChatGPT sign-in.
include:
  - openai
agent:
  command: [codex]
  install: npm install -g @openai/codex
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
