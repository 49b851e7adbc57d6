# The repository, as NAME/VERSION/files. Every replica reads it, and whatever publishes models writes to it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: coldpress-models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 20Gi
