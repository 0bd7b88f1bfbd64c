# The only workflow that sees the labels. It reads the submitted scores as data.
# Never install a submission here: uqbench loads every installed plugin.
name: publish

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions: {}

concurrency:
  group: publish

jobs:
  build:
    name: Merge, and build the site
    runs-on: ubuntu-latest
    timeout-minutes: 60
    environment: labels # Limit it to main, so that no pull request can reach its secret.
    permissions:
      contents: read # To check out this repository.
    env:
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          lfs: true
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.15"
      - name: Install uqbench
        run: python -m pip install -r requirements.txt
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: ${{ vars.BASELINES_REPOSITORY }}
          ssh-key: ${{ secrets.BASELINES_KEY }}
          path: baselines
          lfs: true
          persist-credentials: false
      - name: Merge
        run: |
          uqbench leaderboard baselines/*/ --bundle bundles --submission submissions \
            --verified verified.txt --only-verified --site --out board || status=$?
          # One rejected submission must not hold the others back.
          if [[ $status == 1 ]]; then
            echo "::warning::A submission was rejected, or a part failed. The log says which."
          else
            exit "${status:-0}"
          fi
      - uses: actions/upload-pages-artifact@fc324d3547104276b827a68afc52ff2a11cc49c9 # v5.0.0
        with:
          path: board/site # The rest of board/ holds the labels.

  deploy:
    name: Publish the site
    needs: build
    runs-on: ubuntu-latest
    timeout-minutes: 15
    environment:
      name: github-pages
      url: ${{ steps.pages.outputs.page_url }}
    permissions:
      pages: write # To publish.
      id-token: write # To prove to Pages where the site is from.
    steps:
      - id: pages
        uses: actions/deploy-pages@368f82528645a54fb793d4d04e342629a3f51346 # v5.0.1
