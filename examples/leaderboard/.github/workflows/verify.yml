# The only workflow that runs a submission's code. It has no secret, no write access and no labels.
# Never change its trigger to pull_request_target, and never give it a cache or your own runner.
name: verify

on:
  pull_request:
    paths: ["submissions/**"]

permissions: {}

concurrency:
  group: verify-${{ github.ref }}
  cancel-in-progress: true

jobs:
  verify:
    name: Run the submitted scorers again
    runs-on: ubuntu-latest
    timeout-minutes: 120
    permissions:
      contents: read # To check out this repository.
    env:
      # The runners have no GPU, and torch's CPU build is several GB smaller.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 2 # The merge commit, and main as its first parent.
          lfs: true
          persist-credentials: false
      - name: Find the one folder that has changed
        id: changed
        run: |
          folder=$(git diff --name-only --no-renames HEAD^1 HEAD | cut -d/ -f1-2 | sort -u)
          if [[ ! $folder =~ ^submissions/[a-z0-9][a-z0-9-]*$ || -L $folder ]]; then
            echo "::error::Change only one folder, submissions/NAME, named in a-z, 0-9 and hyphens."
            exit 1
          fi
          echo "folder=$folder" >> "$GITHUB_OUTPUT"
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.15"
      - name: Install uqbench and the submission
        env:
          FOLDER: ${{ steps.changed.outputs.folder }}
        run: python -m pip install -r requirements.txt -r "$FOLDER/requirements.txt"
      - name: Verify
        env:
          FOLDER: ${{ steps.changed.outputs.folder }}
        run: |
          uqbench verify "$FOLDER" --bundle bundles --record "$RUNNER_TEMP/lines.txt"
          {
            echo "After reading the scorer's code, a maintainer adds these lines to verified.txt:"
            echo
            sed 's/^/    /' "$RUNNER_TEMP/lines.txt"
          } >> "$GITHUB_STEP_SUMMARY"
