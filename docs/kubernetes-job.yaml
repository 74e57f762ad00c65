# Six ranks, one in each pod. See other-launchers.md.
apiVersion: v1
kind: Service
metadata:
  name: solver
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: solver
---
apiVersion: batch/v1
kind: Job
metadata:
  name: solver
spec:
  completionMode: Indexed
  # Both must equal ASYNC_MPI_SIZE.
  completions: 6
  parallelism: 6
  # A new pod cannot join a job that has started.
  backoffLimit: 0
  template:
    spec:
      subdomain: solver
      restartPolicy: Never
      containers:
        - name: rank
          image: my-image
          command: [/my_program]
          env:
            - name: ASYNC_MPI_SIZE
              value: "6"
            - name: ASYNC_MPI_RENDEZVOUS
              value: solver-0.solver:7400
            - name: ASYNC_MPI_SECRET
              valueFrom:
                secretKeyRef:
                  name: solver
                  key: secret
