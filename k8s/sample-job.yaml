# Rendered from chart/templates/sample-job.yaml by `make manifests`.
# Submits training and prints the result. For a job of your own, copy this, mount the data, and
# change `name`, `image` and `args`.
apiVersion: batch/v1
kind: Job
metadata:
  name: sample
  namespace: croupier
spec:
  ttlSecondsAfterFinished: 3600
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
            - "sample:digits"
            - "--spread=always"
            - "--wait=600"
            - "--name=$(JOB_NAME)"
          env:
            - {name: CROUPIER_ADDRESS, value: "ps:50051"}
            - {name: CROUPIER_CREDENTIALS, value: /credentials}
            - name: JOB_NAME
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-name']"}}
          resources:
            requests:
              cpu: 100m
              memory: 256Mi
          volumeMounts:
            - {name: credentials, mountPath: /credentials, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: credentials
          secret: {secretName: croupier-credentials}
        - name: tmp
          emptyDir: {}
