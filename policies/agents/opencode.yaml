# opencode, with the key of any model provider that `auto` finds.
include:
  - auto
agent:
  command: [opencode]
  install: npm install -g opencode-ai
  background:
    - models.opencode.ai
    # It fetches this from whichever registry npm is set to use.
    - { host: "**", methods: [GET], paths: ["/**/@opencode-ai/plugin"] }
files:
  home: private
  write: ["."]
  read:
    - ~/.agents/skills
    - ~/.claude/CLAUDE.md
    - ~/.claude/skills
    - ~/.config/opencode/AGENTS.md
    - ~/.config/opencode/agents
    - ~/.config/opencode/commands
    - ~/.config/opencode/skills
    - ~/.config/opencode/themes
sandbox_env:
  OPENCODE_DISABLE_AUTOUPDATE: "1"
  OPENCODE_DISABLE_MODELS_FETCH: "1"
