# Crush, with the key of any of its 15 providers.
include:
  - crush
agent:
  command: [crush]
  install: npm install -g @charmland/crush
  seed:
    # Its sessions would otherwise be kept in the project.
    - file: ~/.config/crush/crush.json
      set:
        options: { data_directory: "${HOME}/.crush/project" }
    # Without this, it offers to write AGENTS.md.
    - file: ~/.crush/project/init
  background:
    - { host: api.github.com, paths: [/repos/charmbracelet/crush/releases/latest] }
files:
  home: private
  write: ["."]
  read:
    - ~/.config/agents/skills
    - ~/.config/crush/commands
    - ~/.config/crush/skills
    - ~/.crush/commands
