# A tag makes a draft release and tests the images. Publishing that draft publishes the images.
name: Release

on:
  push:
    tags: ["v*"]
  release:
    types: [published]

permissions:
  contents: read

defaults:
  run:
    # Named, so that a failure inside a pipeline counts.
    shell: bash

jobs:
  binaries:
    if: github.event_name == 'push'
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { os: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { os: macos-15, target: aarch64-apple-darwin }
          - { os: macos-15-intel, target: x86_64-apple-darwin }
    runs-on: ${{ matrix.os }}
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal --component llvm-tools && rustup default 1.95
      - name: Have the binary know this release's image, for its sidecar
        run: echo "STANDIN_IMAGE=ghcr.io/$(tr '[:upper:]' '[:lower:]' <<< "$GITHUB_REPOSITORY"):$GITHUB_REF_NAME" >> "$GITHUB_ENV"
      - if: runner.os == 'macOS'
        run: cargo build --locked --release --target "$TARGET"
      # A binary needs a C library as new as the one that it was linked with. The benchmark that guides
      # the build makes a network namespace, which takes privilege.
      - name: Build on Ubuntu 22.04
        if: runner.os == 'Linux'
        run: |
          docker run --rm --privileged -e STANDIN_IMAGE -v "$(rustc --print sysroot):/rust:ro" -v "$PWD:/source" -w /source ubuntu:22.04 sh -ec '
            apt-get update
            apt-get install --yes --no-install-recommends build-essential ca-certificates iproute2
            env PATH="/rust/bin:$PATH" deploy/optimise'
          sudo chown -R "$USER" target
          cargo install --locked 'cargo-deb@^3'
      - name: Check that the tag is the binary's version
        run: test "$("target/$TARGET/release/standin" --version)" = "standin ${GITHUB_REF_NAME#v}"
      - run: deploy/package "target/$TARGET/release/standin" "$TARGET"
      - name: Install the .deb on a bare Ubuntu 22.04, and confine a command with it on 24.04
        if: runner.os == 'Linux'
        run: |
          docker run --rm -v "$PWD/target/dist:/dist:ro" ubuntu:22.04 sh -ec '
            apt-get update
            apt-get install --yes /dist/*.deb
            standin --version'
          sudo apt-get install --yes ./target/dist/*.deb
          standin run --allow listed.example -- curl -sS https://unlisted.example | grep host_not_allowed
      - uses: actions/upload-artifact@v6
        with:
          name: binary-${{ matrix.target }}
          path: target/dist/*
          if-no-files-found: error

  # It gets whatever was built. Running a failed build again adds that one to the same draft.
  draft:
    needs: binaries
    if: github.event_name == 'push' && !cancelled()
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          pattern: binary-*
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum -- *.tar.gz *.deb > SHA256SUMS
          gh release view "$GITHUB_REF_NAME" || gh release create "$GITHUB_REF_NAME" --draft --generate-notes
          gh release upload "$GITHUB_REF_NAME" ./*.tar.gz ./*.deb SHA256SUMS --clobber

  images:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04, arch: amd64 }
          - { os: ubuntu-24.04-arm, arch: arm64 }
    runs-on: ${{ matrix.os }}
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: |
          docker build -f deploy/Dockerfile -t "standin:$ARCH" .
          docker build -f deploy/Dockerfile -t "standin-firewall:$ARCH" --target firewall .
      - name: Have the proxy start, open TLS and refuse a host, and the firewall load a rule
        run: |
          docker run --detach --name proxy --network host -e ANTHROPIC_API_KEY=made-up "standin:$ARCH" serve --listen 127.0.0.1:19998
          timeout 60 sh -c 'until docker exec proxy standin health; do sleep 1; done'
          docker cp proxy:/var/lib/standin/share/ca.pem .
          curl -sS --cacert ca.pem --proxy http://127.0.0.1:19998 https://unlisted.example | grep host_not_allowed
          docker run --rm --network none --cap-drop ALL --cap-add NET_ADMIN "standin-firewall:$ARCH" /usr/sbin/nft add table inet standin
      - if: github.event_name == 'release'
        run: docker save --output "$ARCH.tar" "standin:$ARCH" "standin-firewall:$ARCH"
      - if: github.event_name == 'release'
        uses: actions/upload-artifact@v6
        with:
          name: images-${{ matrix.arch }}
          path: ${{ matrix.arch }}.tar
          if-no-files-found: error

  # These are the very images that were tested, and none goes out unless all passed.
  publish-images:
    needs: images
    if: github.event_name == 'release'
    runs-on: ubuntu-24.04
    permissions:
      packages: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          pattern: images-*
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          docker load --input amd64.tar
          docker load --input arm64.tar
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          for suffix in "" -firewall; do
            image="ghcr.io/${GITHUB_REPOSITORY,,}$suffix:$GITHUB_REF_NAME"
            for arch in amd64 arm64; do
              docker tag "standin$suffix:$arch" "$image-$arch"
              docker push "$image-$arch"
            done
            docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          done
