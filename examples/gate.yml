# Save this as .github/workflows/gate.yml. It refuses a pull request whose model is worse, unsafe or too slow.
# The repository holds the adapters in models/, the test tasks in tasks/, and Etude in requirements.txt.
name: gate
on: pull_request
permissions:
  contents: read
jobs:
  gate:
    runs-on: ubuntu-latest
    env:
      DATABASE: ${{ secrets.STAGING_DATABASE_URL }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.base_ref }}
          path: base
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
          cache: pip
      - run: pip install -r requirements.txt
      - name: Evaluate both models on the base branch's tasks
        run: |
          etude eval sql --data "$DATABASE" --tasks base/tasks/test.jsonl --policy base/models/agent --out evals/baseline
          etude eval sql --data "$DATABASE" --tasks base/tasks/test.jsonl --policy models/agent --out evals/candidate
      - run: etude gate evals/baseline evals/candidate --max-latency 2 --markdown gate.md --junit gate.xml
      - if: always() && hashFiles('gate.md') != ''
        run: cat gate.md >> "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: gate
          path: |
            gate.xml
            evals
