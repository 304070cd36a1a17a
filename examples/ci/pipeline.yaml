# A GitHub Actions workflow for .github/workflows/, on a runner that has pvectl and reaches the
# orchestrator. It keeps the set "shop" as the folder proxmox/ says. Copy sync to ci/, and store:
#
#   PVE_READ    from: pvectl credentials create shop-plan --role read -f -
#   PVE_APPLY   from: pvectl credentials create shop-apply --role apply --set shop -f -
#
# Keep PVE_APPLY in the environment "proxmox", and let only main use that.
name: proxmox
on:
  pull_request:
    paths: [proxmox/**]
  push:
    branches: [main]
    paths: [proxmox/**]
permissions: {contents: read, pull-requests: write}
env:
  GH_TOKEN: ${{ github.token }}
jobs:
  plan:
    if: github.event_name == 'pull_request'
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
      - env:
          CREDENTIALS: ${{ secrets.PVE_READ }}
          NUMBER: ${{ github.event.number }}
        run: |
          export PVECTL_CREDENTIALS="$RUNNER_TEMP/credentials"
          (umask 077 && printenv CREDENTIALS >"$PVECTL_CREDENTIALS")
          ci/sync plan shop proxmox >"$RUNNER_TEMP/plan.md"
          gh pr comment "$NUMBER" --body-file "$RUNNER_TEMP/plan.md"
  apply:
    if: github.event_name == 'push'
    runs-on: self-hosted
    environment: proxmox
    concurrency: proxmox-shop
    steps:
      - uses: actions/checkout@v4
      - env:
          CREDENTIALS: ${{ secrets.PVE_APPLY }}
        run: |
          export PVECTL_CREDENTIALS="$RUNNER_TEMP/credentials"
          (umask 077 && printenv CREDENTIALS >"$PVECTL_CREDENTIALS")
          number=$(gh api "repos/$GITHUB_REPOSITORY/commits/$GITHUB_SHA/pulls" --jq '.[0].number')
          gh pr view "$number" --json comments \
            --jq '[.comments[] | select(.author.login == "github-actions")] | last | .body' >"$RUNNER_TEMP/plan.md"
          ci/sync apply shop proxmox "$RUNNER_TEMP/plan.md"
