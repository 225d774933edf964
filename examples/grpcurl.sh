#!/bin/sh
# Trains with grpcurl, which learns the API from the master by reflection.
#
#   examples/grpcurl.sh localhost:50051 credentials
set -eu
address=$1 folder=$2
TOKEN=$(cat "$folder/token")
export TOKEN

call() {
  # grpcurl fills in ${TOKEN} itself, which keeps it off the command line.
  # shellcheck disable=SC2016
  grpcurl -cacert "$folder/ca.pem" -expand-headers -H 'authorization: Bearer ${TOKEN}' \
    -d "$2" "$address" "croupier.v1.Master/$1"
}
field() { printf '%s\n' "$2" | sed -n "s/^  \"$1\": \"\([^\"]*\)\".*/\1/p"; }

# y = 2x + 1
dataset=$(call UploadDataset '{"rows": [
  {"values": [0], "label": 1}, {"values": [1], "label": 3},
  {"values": [2], "label": 5}, {"values": [3], "label": 7}]}')
job=$(call CreateJob '{"dataset": "'"$(field id "$dataset")"'",
  "spec": {"model": "linear", "l2": 0, "epochs": 200}}')
name='{"name": "'"$(field name "$job")"'"}'
call WatchJob "$name" >/dev/null # returns when the job has finished
call PullWeights "$name"
