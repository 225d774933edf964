# Rendered from chart/templates/nightly-cronjob.yaml by `make manifests`.
# Trains each night from object storage, and writes each model to an address of its own.
# Only this pod reads the storage, so only it has the credentials. See docs/kubernetes.md.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: nightly
  namespace: croupier
spec:
  schedule: "0 2 * * *"
  timeZone: "Etc/UTC"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      activeDeadlineSeconds: 72000 # or a run that hangs would hold up every later one
      podFailurePolicy:
        rules:
          - action: Ignore # preempted
            onPodConditions: [{type: DisruptionTarget, status: "True"}]
          - action: FailJob # bad input, which no retry can mend
            onExitCodes: {operator: In, values: [2]}
      template:
        metadata:
          labels:
            app.kubernetes.io/name: croupier
            app.kubernetes.io/component: client
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: train
              image: "croupier:0.1.0"
              imagePullPolicy: IfNotPresent
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              # With a --name, a second attempt attaches to the job that the first began.
              args:
                - croupier
                - train
                - "s3://BUCKET/rows/"
                - "--name=$(JOB_NAME)"
                - "--out=s3://BUCKET/models/$(JOB_NAME)"
                - "--wait=900"
              env:
                - {name: CROUPIER_ADDRESS, value: "ps:50051"}
                - {name: CROUPIER_CREDENTIALS, value: /credentials}
                - name: JOB_NAME
                  valueFrom: {fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-name']"}}
              envFrom:
                - secretRef: {name: "object-storage"}
              resources:
                requests:
                  cpu: 250m
                  memory: 1Gi
              volumeMounts:
                - {name: credentials, mountPath: /credentials, readOnly: true}
                - {name: tmp, mountPath: /tmp}
          volumes:
            - name: credentials
              secret: {secretName: croupier-credentials}
            - name: tmp
              emptyDir: {}
