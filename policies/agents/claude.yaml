# Claude Code, with an API key or a subscription.
include:
  - claude
agent:
  # Its own sandbox cannot start inside standin's, and a project's settings may turn it on.
  command: [claude, --settings, '{"sandbox": {"enabled": false}, "skipDangerousModePermissionPrompt": true}']
  install: npm install -g @anthropic-ai/claude-code
  sign_in: With a Claude subscription, run `standin agent claude --own-login`.
  seed:
    - file: ~/.claude.json
      set:
        hasCompletedOnboarding: true
        projects: { "${PWD}": { hasTrustDialogAccepted: true } }
    - file: ~/.claude.json
      if: ANTHROPIC_API_KEY
      set:
        customApiKeyResponses: { approved: ["${ANTHROPIC_API_KEY: -20}"], rejected: [] }
  background:
    - downloads.claude.ai
    - mcp-proxy.anthropic.com
    - { host: github.com, paths: ["/anthropics/claude-plugins-official.git/**"] }
    - { host: raw.githubusercontent.com, paths: ["/anthropics/claude-code/**/CHANGELOG.md"] }
  own_login:
    terms: https://code.claude.com/docs/en/legal-and-compliance
    how: Type /login, open the address in your browser, and paste the code that it shows.
    instead_of: [anthropic, claude]
    allow:
      - { host: api.anthropic.com, llm: { api: anthropic } }
      - { host: platform.claude.com, paths: ["/v1/oauth/**"], safe: true }
      # Model calls, which pass under --read-only.
      - host: api.anthropic.com
        methods: [POST]
        paths: ["/v1/messages", "/v1/messages/count_tokens"]
        safe: true
    # A Console sign-in would leave an API key in the sandbox too.
    deny:
      - { host: api.anthropic.com, paths: [/api/oauth/claude_cli/create_api_key] }
files:
  home: private
  write: ["."]
  read:
    - ~/.claude/CLAUDE.md
    - ~/.claude/agents
    - ~/.claude/commands
    - ~/.claude/keybindings.json
    - ~/.claude/output-styles
    - ~/.claude/rules
    - ~/.claude/skills
sandbox_env:
  CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"
  CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL: "1"
