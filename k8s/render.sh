#!/bin/sh
# Renders the manifests here from the Helm chart, or into the folder given. `make manifests` runs it.
set -eu
here=$(dirname "$0")
for file in ps.yaml worker.yaml network-policy.yaml sample-job.yaml nightly-cronjob.yaml; do
  text=$(helm template croupier "$here/../chart" --namespace croupier --show-only "templates/$file" \
    --set credentials.create=false,sample=job,nightly.enabled=true,nightly.secret=object-storage \
    --set nightly.data=s3://BUCKET/rows/,nightly.out=s3://BUCKET/models)
  {
    echo "# Rendered from chart/templates/$file by \`make manifests\`."
    printf '%s\n' "$text" | sed -e 1d -e '/^# Source: /d' -e '/^$/d'
  } >"${1:-$here}/$file"
done
