# What `-p packages` knows of each package manager. `tool.rs` says what the keys mean.
# No registry is named here: the tools say which they use.

- name: npm
  programs: [npm]
  questions:
    - [config, list, --json, --logs-max=0, --no-update-notifier, --cache=/dev/null/none]
  variables: (?i)^npm_config_
  files:
    - $npm_config_userconfig
    - $NPM_CONFIG_USERCONFIG
    - ~/.npmrc
    - $npm_config_globalconfig
    - $NPM_CONFIG_GLOBALCONFIG
    - $NPM_CONFIG_PREFIX/etc/npmrc
    - $prefix/etc/npmrc
    - /etc/npmrc
  # A scope's name fits in no variable, and a file leaves a project's .npmrc the last word.
  file: { variable: npm_config_globalconfig, name: npmrc }
  settings:
    - { find: '^  "(?<name>(?:@[^"\s]+:)?registry)": "(?<value>[^"]+)"', line: $name=$value }
    - { find: '^  "ignore-scripts": true', line: ignore-scripts=true }
    # An audit is a POST.
    - { find: '^  "audit": true', line: audit=false }
  logins:
    - '//(?<at>\S+?):_authToken\s*=(?<token>.+)'
    - '//(?<at>\S+?):_auth\s*=(?<pair_base64>.+)'
    - '//(?<at>\S+?):username\s*=(?<user>.+)'
    - '//(?<at>\S+?):_password\s*=(?<password_base64>.+)'

- name: pip
  programs: [pip3, pip]
  questions:
    - [config, list]
    # Its help names the index in use, whether or not one is set.
    - [install, --help]
  asked_with: { COLUMNS: "1000", PYTHONDONTWRITEBYTECODE: "1" }
  variables: ^PIP_
  files:
    - $PIP_CONFIG_FILE
    - $prefix/pip.conf
    - $XDG_CONFIG_HOME/pip/pip.conf
    - ~/.config/pip/pip.conf
    - ~/Library/Application Support/pip/pip.conf
    - ~/.pip/pip.conf
    - /etc/pip.conf
    - /etc/xdg/pip/pip.conf
  netrc: true
  settings:
    - { find: '--index-url <url>[^(]*\(default\s+(?<value>[^\s)]+)\)', set: PIP_INDEX_URL }
    - { find: "^(?::env:|global|install)\\.extra-index-url='(?<value>.+)'", add: PIP_EXTRA_INDEX_URL }
    - { find: "^(?::env:|global|install)\\.find-links='(?<value>.*://.+)'", add: PIP_FIND_LINKS }
    - { find: "^(?::env:|global|install)\\.trusted-host='(?<value>.+)'", add: PIP_TRUSTED_HOST }

- name: uv
  programs: [uv]
  questions:
    - [pip, install, --show-settings, --no-cache, nothing]
    - [pip, install, --help]
  variables: ^UV_
  files:
    - $UV_CONFIG_FILE
    - $XDG_CONFIG_HOME/uv/uv.toml
    - ~/.config/uv/uv.toml
    - /etc/uv/uv.toml
    - /etc/xdg/uv/uv.toml
  netrc: true
  settings:
    - find: 'name: (?:None|Some\(\s*IndexName\(\s*"(?<name>[^"]+)")[^}]*\},\s*given: Some\(\s*"(?<value>[^"]+)"[^}]*\},\s*\),\s*explicit: false,\s*default: true'
      set: UV_DEFAULT_INDEX
      named: true
    - find: 'name: (?:None|Some\(\s*IndexName\(\s*"(?<name>[^"]+)")[^}]*\},\s*given: Some\(\s*"(?<value>[^"]+)"[^}]*\},\s*\),\s*explicit: false,\s*default: false'
      add: UV_INDEX
      named: true
    - find: 'name: (?:None|Some\(\s*IndexName\(\s*"(?<name>[^"]+)")[^}]*\},\s*given: Some\(\s*"(?<value>[^"]+)"'
    - { find: 'default package index \(by\s+default:\s+<(?<value>[^>]+)>', unless: UV_DEFAULT_INDEX }
  logins:
    - ^UV_INDEX_(?<name>\w+)_USERNAME=(?<user>.+)
    - ^UV_INDEX_(?<name>\w+)_PASSWORD=(?<password>.+)

- name: go
  programs: [go]
  questions:
    - [env, -json, GOPROXY, GOSUMDB, GONOPROXY, GONOSUMDB]
  # Otherwise it may fetch another toolchain, and writes counters in the home folder.
  asked_with: { GOTOOLCHAIN: local, TEST_TELEMETRY_DIR: /dev/null/none }
  variables: ^GO(ENV|ROOT|PROXY|SUMDB|PRIVATE|NOPROXY|NOSUMDB)$
  files:
    - $GOENV
    - $XDG_CONFIG_HOME/go/env
    - ~/.config/go/env
    - ~/Library/Application Support/go/env
  netrc: true
  settings:
    - { find: '"(?<name>GO[A-Z]+)": "(?<value>[^"]+)"', set: $name }
    - { find: '"GOSUMDB": "(?<value>[\w-]+\.[\w.-]+)(?:\+[^" ]*)?"', scheme: "https://" }

- name: cargo
  programs: [cargo]
  # It tells only of the registries that are set, and not of its default.
  questions:
    - [-Zunstable-options, config, get]
  asked_with: { RUSTC_BOOTSTRAP: "1", RUSTUP_AUTO_INSTALL: "0" }
  variables: ^CARGO_(HOME|REGISTR)
  files:
    - $CARGO_HOME/credentials.toml
    - $CARGO_HOME/credentials
    - $CARGO_HOME/config.toml
    - $CARGO_HOME/config
    - ~/.cargo/credentials.toml
    - ~/.cargo/credentials
    - ~/.cargo/config.toml
    - ~/.cargo/config
  settings:
    - { find: '^CARGO_REGISTRIES_(?<name>\w+)_INDEX=(?<value>.+)', set: "CARGO_REGISTRIES_${name}_INDEX" }
    - { find: '^registries\.(?<name>[\w-]+)\.index = "(?<value>[^"]+)"', set: "CARGO_REGISTRIES_${name}_INDEX" }
    - { find: '^registry\.default = "(?<value>[^"]+)"', set: CARGO_REGISTRY_DEFAULT }
    - { find: '^source\.[\w-]+\.registry = "(?<value>[^"]+)"' }
  logins:
    - ^CARGO_REGISTRIES_(?<name>\w+)_TOKEN=(?<token>.+)
    - ^\s*\[registries\."?(?<name>[\w-]+)"?\][^\[]*?^\s*token\s*=\s*(?<token>"[^"]+"|'[^']+')
  token:
    format: "%s"
    variable: CARGO_REGISTRIES_${name}_TOKEN
    # cargo sends no token until it is told where tokens are kept.
    with: { "CARGO_REGISTRIES_${name}_CREDENTIAL_PROVIDER": "cargo:token" }
