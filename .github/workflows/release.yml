# Publishes a tag such as v0.1.0. Everything is signed without a key, by this workflow's identity.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/ci.yml

  publish:
    needs: test
    # The oldest runner, so that the programs need no newer glibc than Debian 12 has.
    runs-on: ubuntu-22.04
    permissions:
      contents: write
      id-token: write
      packages: write
    defaults:
      run:
        shell: bash
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: sigstore/cosign-installer@v3
      - name: Check the tag against the version
        run: test "$GITHUB_REF_NAME" = "v$(scripts/version.sh)"
      - run: rustup toolchain install 1.95 && rustup default 1.95
      - name: Log in
        env:
          # Set both variables and the secret to publish elsewhere than the repository's own packages.
          REGISTRY: ${{ vars.REGISTRY || format('ghcr.io/{0}', github.repository) }}
          USERNAME: ${{ vars.REGISTRY_USERNAME || github.actor }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          docker login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<<"$PASSWORD"
          echo "REGISTRY=${REGISTRY,,}" >>"$GITHUB_ENV"
      - run: make dist
      - name: Publish the module, the image and the chart
        run: |
          scripts/push.sh "$REGISTRY"
          docker build --file Containerfile --tag "$REGISTRY/controller:$GITHUB_REF_NAME" .
          docker push "$REGISTRY/controller:$GITHUB_REF_NAME"
          scripts/with-tools.sh helm helm push "dist/berth-${GITHUB_REF_NAME#v}.tgz" "oci://$REGISTRY/charts"
      - name: Sign them by digest, and the checksums
        run: |
          for artifact in "policy:$GITHUB_REF_NAME" "controller:$GITHUB_REF_NAME" "charts/berth:${GITHUB_REF_NAME#v}"; do
            cosign sign --yes "$(scripts/with-tools.sh oras oras resolve --full-reference "$REGISTRY/$artifact")"
          done
          cosign sign-blob --yes --bundle dist/SHA256SUMS.bundle dist/SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/*
